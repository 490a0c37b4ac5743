"""Real frameworks on two nodes, with nothing but a preset.

The nodes are those of the tangled lab, so no hostname leads anywhere. To import PyTorch takes
seconds in each rank, which is why there are few ranks and few launchers.
"""

import pytest

from support.launchers import run_ranks
from support.tangled import slots_for, tangle

# The lab has no route out. These keep the frameworks from looking for one.
OFFLINE = ["HF_HUB_OFFLINE=1", "HF_HUB_DISABLE_TELEMETRY=1", "TPU_SKIP_MDS_QUERY=1"]

# In each program, rank R contributes R + 1, and writes "LOCAL_RANK MEAN" to result.R.
DDP = """\
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
model(torch.tensor([dist.get_rank() + 1.0])).backward()
with open(f"result.{dist.get_rank()}", "w") as result:
    print(os.environ["LOCAL_RANK"], model.module.weight.grad.item(), file=result)
dist.barrier()
dist.destroy_process_group()
"""

ACCELERATE = """\
import accelerate, torch
accelerator = accelerate.Accelerator()
model = accelerator.prepare(torch.nn.Linear(1, 1, bias=False))
accelerator.backward(model(torch.tensor([accelerator.process_index + 1.0])))
with open(f"result.{accelerator.process_index}", "w") as result:
    print(accelerator.local_process_index, model.module.weight.grad.item(), file=result)
accelerator.wait_for_everyone()
accelerator.end_training()
"""

LIGHTNING = """\
import lightning, torch

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1, bias=False)

    def training_step(self, batch):
        return self.layer(torch.tensor([self.global_rank + 1.0]))

    def on_after_backward(self):
        with open(f"result.{self.global_rank}", "w") as result:
            print(self.local_rank, self.layer.weight.grad.item(), file=result)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)

lightning.Trainer(accelerator="cpu", strategy="ddp", num_nodes=2, devices=1, max_steps=1,
                  barebones=True).fit(Model(), torch.utils.data.DataLoader(range(2)))
"""

JAX = """\
import os, jax
from jax.experimental import multihost_utils
if os.environ["RANKENV_LAUNCHER"] in ("srun", "openmpi"):
    jax.distributed.initialize()
else:
    jax.distributed.initialize(num_processes=int(os.environ["JAX_NUM_PROCESSES"]),
                               process_id=int(os.environ["JAX_PROCESS_ID"]))
mean = multihost_utils.process_allgather(jax.numpy.array(jax.process_index() + 1.0)).mean()
with open(f"result.{jax.process_index()}", "w") as result:
    print(os.environ["RANKENV_LOCAL_RANK"], mean, file=result)
"""


@pytest.fixture
def lab(new_lab):
    return tangle(new_lab())


@pytest.fixture
def train(lab, get_launcher):
    """Runs train.py on n2 and n3, and returns what the ranks wrote."""
    def run(way, preset, command, program, slots=(1, 1)):
        lab.write("train.py", program)
        run_ranks(lab, get_launcher, way, slots_for(way, dict(zip(["n2", "n3"], slots))),
                  ["--preset", preset, *OFFLINE], [*command, "train.py"], timeout=180).ok()
        return [path.read_text().strip() for path in sorted(lab.path(".").glob("result.*"))]
    return run


def optional(*ways):
    return [pytest.param(way, marks=pytest.mark.optional) for way in ways]


@pytest.mark.parametrize("way", ["srun", *optional("openmpi4", "openmpi5", "hydra4", "native")])
def test_ddp(train, frameworks, way):
    assert train(way, "torch", [frameworks / "bin/python"], DDP) == ["0 1.5"] * 2


@pytest.mark.parametrize("way", ["openmpi4", *optional("srun", "hydra4", "native")])
def test_accelerate(train, frameworks, way):
    python = ["env", "ACCELERATE_USE_CPU=true", frameworks / "bin/python"]
    assert train(way, "torch", python, ACCELERATE, slots=(2, 1)) == ["0 2.0", "1 2.0", "0 2.0"]


# Under srun Lightning reads Slurm's variables, and only elsewhere NODE_RANK.
@pytest.mark.parametrize("way", ["native", *optional("srun", "openmpi4", "hydra4")])
def test_lightning(train, frameworks, way):
    assert train(way, "torch", [frameworks / "bin/python"], LIGHTNING) == ["0 1.5"] * 2


# In salloc, whose jobs are named "interactive", Lightning passes over Slurm, also under srun.
@pytest.mark.rarely_sanitized
@pytest.mark.parametrize("folder, program", [
    ("frameworks", LIGHTNING),
    pytest.param("jax", JAX.replace('"openmpi"', '"native"'), marks=pytest.mark.optional),
], ids=["lightning", "jax"])
def test_a_launch_in_a_slurm_job_needs_no_preset(new_lab, build, folder, program):
    python = build.mpi_root / folder / "bin/python"
    if not python.exists():
        pytest.skip(f"{python} is missing; run scripts/install-deps test jax")
    lab = new_lab(2)
    lab.write("train.py", program)
    result = lab.run("sbatch", "-W", "-N2", "--ntasks-per-node=1", "-o", "log", "--wrap",
                     f"rankenv launch {' '.join(OFFLINE)} {python} train.py", timeout=180)
    assert result.status == 0, lab.read("log")
    assert [lab.read(f"result.{rank}") for rank in range(2)] == ["0 1.5\n"] * 2


@pytest.mark.parametrize("way", ["srun", *optional("openmpi4", "hydra4", "native")])
def test_torchrun_needs_no_rendezvous_flags(train, frameworks, way):
    torchrun = [frameworks / "bin/torchrun", "--nproc-per-node", 2]
    assert train(way, "torchrun", torchrun, DDP) == ["0 2.5", "1 2.5"] * 2


@pytest.mark.optional
def test_two_torchruns_on_one_node(train, frameworks):
    assert train("srun", "torchrun", [frameworks / "bin/torchrun"], DDP,
                 slots=(2, 1)) == ["0 2.0"] * 3


@pytest.mark.parametrize("way", optional("srun", "openmpi4", "hydra4", "native"))
def test_jax(lab, train, build, way):
    python = build.mpi_root / "jax/bin/python"
    if not python.exists():
        pytest.skip(f"{python} is missing; run scripts/install-deps jax")
    # On CPUs JAX listens where its own hostname points, and no variable changes that.
    lab.write("/etc/hosts",
              "127.0.0.1 localhost\n10.77.0.2 n1\n10.77.0.3 box2\n10.77.0.4 box3 ib3\n")
    assert train(way, "jax", [python], JAX) == ["0 1.5"] * 2
