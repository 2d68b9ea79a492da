"""From a module for several devices to the module of one device. XLA partitions it, in a process of its own."""
