"""How the GPU schedules load, store and choose tiles on Intel's chips."""
