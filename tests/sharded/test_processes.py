"""Jobs of several processes, on the loopback, and the tests and the example that need four devices."""

import socket
import subprocess
import sys

import pytest

from tests.runtime.process import ROOT, environment, finish, start


def cpus(count):
    return ",".join(["opencl:cpu"] * count)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def launch(*arguments, **variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *arguments], env=environment(**variables), cwd=ROOT, text=True, **pipes)


def outputs_of(processes):
    try:
        return [finish(process)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()


def job(script, count=2, joining="", **variables):
    """What each process prints."""
    address = free_address()
    prelude = """
        import os, time
        from jax import lax
        from tests.sharded.meshes import mesh_of, normal, put
        me = {process}
        jax.distributed.initialize("{address}", {count}, me, coordinator_bind_address="{address}", {joining})

        def failure_of(action):
            try:
                action()
            except RuntimeError as error:
                return " ".join(str(error).split())
    """
    scripts = [prelude.format(process=x, address=address, count=count, joining=joining) for x in range(count)]
    return outputs_of([start(each + script, **variables) for each in scripts])


@pytest.mark.slow
def test_four_devices():
    """All that the default two devices skip, and the collectives again."""
    tests = ["tests/sharded/test_collectives.py", "tests/sharded/test_memory.py"]
    tests.append("tests/sharded/test_programs.py::test_interior_padding_along_a_split_axis")
    output, _ = finish(launch("-m", "pytest", "-q", *tests, JAX_XPU_DEVICES=cpus(4), JAX_PLATFORMS="cpu,xpu"))
    assert " passed" in output and "skipped" not in output


@pytest.mark.parametrize("layouts", ["fsdp+tensor", pytest.param("data fsdp tensor", marks=pytest.mark.slow)])
def test_the_example_on_four_devices(layouts):
    output, _ = finish(launch("-m", "examples.train_sharded", "--layouts", *layouts.split(), JAX_XPU_DEVICES=cpus(4)))
    assert "On 4 devices, the losses equal those of one." in output


def test_the_example_on_two_processes_of_two(tmp_path):
    command = ["-m", "examples.train_sharded", "--layouts", "fsdp+tensor", "--checkpoint", tmp_path]
    command += ["--coordinator", free_address(), "--processes", "2", "--process"]
    for output in outputs_of([launch(*command, process, JAX_XPU_DEVICES=cpus(2)) for process in "01"]):
        assert "On 4 devices, the losses equal those of one." in output


@pytest.mark.slow
def test_collectives_between_three_processes_which_take_their_own_devices():
    script = """
        from tests.sharded.test_collectives import RAGGED, ragged_case
        are_emulated = ["emulated" in device.device_kind for device in jax.local_devices()]
        print([(device.id, device.process_index) for device in jax.devices()], are_emulated)
        mesh, x = mesh_of(), normal(5, 5, 4000)

        def whole(function, *stacks):
            on_one = lambda *rows: lax.all_gather(function(*(row[0] for row in rows)), "x")
            mapped = jax.shard_map(on_one, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P(), check_vma=False)
            return np.asarray(jax.jit(mapped)(*(put(stack, mesh, "x") for stack in stacks)))

        assert (whole(lambda x: lax.all_to_all(x, "x", 0, 0), x) == x.swapaxes(0, 1)).all()
        assert (whole(lambda x: lax.psum(x, "x"), x) == x[0] + x[1] + x[2] + x[3] + x[4]).all()
        moved = whole(lambda x: lax.ppermute(x, "x", [(0, 4), (3, 2)]), x)
        assert (moved[[4, 2]] == x[[0, 3]]).all() and not moved[[0, 1, 3]].any()
        x, expected, starts, sent, targets, _ = case = ragged_case(5)
        found = whole(RAGGED, *case)
        for (sender, receiver), count in np.ndenumerate(sent):
            expected[receiver, targets[sender, receiver] :][:count] = x[sender, starts[sender, receiver] :][:count]
        assert (found == expected).all()
    """
    devices = "opencl:cpu,opencl:cpu,emulate:generic"
    outputs = job(script, 3, "local_device_ids=[[0, 1], [2, 0], [1]][me]", JAX_XPU_DEVICES=devices)
    everyone = "[(0, 0), (1, 0), (2, 1), (3, 1), (4, 2)]"
    assert outputs == [f"{everyone} {own}\n" for own in ([False, False], [True, False], [False])]


TOTAL = """
        total, x = jax.jit(lambda x: x.sum(0)), put(normal(2, 8), mesh_of(), "x")
        os.environ["JAX_XPU_COLLECTIVE_TIMEOUT"] = "2"
"""


@pytest.mark.slow
@pytest.mark.parametrize("has_met", [False, True], ids=["never arrives", "dies"])
def test_a_missing_peer_is_an_error_in_the_time_that_was_set(has_met):
    script = f"""
        if {has_met}:
            os.environ["JAX_XPU_COLLECTIVE_TIMEOUT"] = "200"
            jax.jit(lambda x: x.max(0))(x).block_until_ready()
            os.environ["JAX_XPU_COLLECTIVE_TIMEOUT"] = "2"
        if me == 0:
            total = total.lower(x).compile()
            began = time.monotonic()
            print(failure_of(lambda: total(x)), time.monotonic() - began < 10, failure_of(lambda: total(x)), flush=True)
        os._exit(0)
    """
    survivor, _ = job(TOTAL + script)
    assert "Process 1 did not join" in survivor or "MPI could not" in survivor
    assert " True " in survivor and "out of step since an earlier error" in survivor


@pytest.mark.slow
def test_processes_that_run_different_programs_get_an_error():
    script = """
        del os.environ["JAX_XPU_COLLECTIVE_TIMEOUT"]
        print(failure_of(lambda: jax.jit([jnp.sum, jnp.max][me], static_argnums=1)(x, 0)))
    """
    assert all("is at another collective" in output for output in job(TOTAL + script))
