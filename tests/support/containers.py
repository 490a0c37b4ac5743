"""Images and container runtimes for a lab.

Apptainer and Charliecloud are the real ones. So are Enroot and Pyxis if RANKENV_TEST_ENROOT names a
prefix with bin/enroot and lib/slurm/spank_pyxis.so; otherwise they are stand-ins.
"""

import os
from pathlib import Path

from support.build import SOURCE
from support.lab import Lab

IMAGES = "/var/lib/node/images"
REAL_ENROOT = os.environ.get("RANKENV_TEST_ENROOT")
PYXIS = f"{REAL_ENROOT}/lib/slurm/spank_pyxis.so" if REAL_ENROOT else "/usr/local/bin/libpyxis.so"
IMAGE_PATH = "/image/bin:/usr/bin:/bin"
IMAGE_VARIABLES = {"PATH": IMAGE_PATH, "LD_LIBRARY_PATH": "/image/lib", "A": "image",
                   "ONLY_IMAGE": "image", "GONE": "image"}

# "debian" is the machine's own root, which has Python and MPI but not the lab's rankenv. "busybox"
# has no libc, and "nolibdl" has a glibc that can't load the shim.
MAKE_IMAGES = r"""set -e
mkdir -p "$1"/{upper,work,pyxis_debian,pyxis_busybox/bin,pyxis_nolibdl/bin} && cd "$1"
mount -t overlay overlay -o lowerdir=/,upperdir=upper,workdir=work pyxis_debian
cp /bin/busybox pyxis_busybox/bin
for name in sh env sleep; do ln -s busybox pyxis_busybox/bin/$name; done
cp /bin/dash pyxis_nolibdl/bin/sh
cp --parents $(ldd /bin/dash | grep -o '/[^ ]*') pyxis_nolibdl
for image in "$1"/pyxis_*; do
  cd "$image"
  mkdir -p dev etc home proc root sys tmp var/tmp usr/local/libexec ch image/bin .singularity.d/env
  touch etc/{group,hostname,passwd,resolv.conf}
  cp /etc/{group,hosts,passwd} etc
  : >etc/profile; : >etc/fstab
  cp /usr/local/bin/probe-static image/bin
  echo "$2" | tee etc/environment >ch/environment
  sed 's/^/export /' etc/environment >.singularity.d/env/90-environment.sh
  touch .singularity.d/env/99-base.sh
  printf '#!/bin/sh\nexec probe-static "$@" from-runscript\n' >.singularity.d/runscript
  chmod +x .singularity.d/runscript
  cp .singularity.d/runscript .singularity.d/test
  echo 'test -s /etc/rc.local && . /etc/rc.local; exec ${ENTRYPOINT-} "$@"' >etc/rc
  if mountpoint -q .; then
    chown alice . home root etc etc/{group,passwd,apt/*.d} usr/local{,/libexec}
  else chown -R alice .; fi
done
"""
ENROOT_SETTINGS = f"""ENROOT_DATA_PATH={IMAGES}
ENROOT_RUNTIME_PATH=/tmp/enroot-run
ENROOT_CACHE_PATH=/tmp/enroot-cache
"""


def furnish(lab: Lab, apptainer: Path) -> None:
    """Gives each node the images, and the lab all four runtimes. Its /usr must be private."""
    variables = "\n".join(f"{name}={value}" for name, value in IMAGE_VARIABLES.items())
    for node in lab.nodes:
        lab.sh(MAKE_IMAGES, IMAGES, variables, node=node, user="root").ok()
        lab.run("sh", "-c", f"chown alice {IMAGES}; mkdir -p /run/pyxis", node=node,
                user="root").ok()
    lab.path("/usr/local/bin/apptainer").symlink_to(apptainer)
    lab.write("/etc/slurm/plugstack.conf", pyxis_line())
    enroot = f"{REAL_ENROOT}/bin/enroot"
    if REAL_ENROOT:
        lab.run("mksquashfs", f"{IMAGES}/pyxis_busybox", "/var/tmp/busybox.sqsh", user="root").ok()
    else:
        enroot = lab.write("/var/tmp/standins/enroot.py",
                           (SOURCE / "tests/standins/enroot.py").read_text(), 0o755)
    # A site's settings are in Enroot's own file, which a lab must not change.
    lab.write("/usr/bin/enroot", f"#!/usr/bin/env bash\nset -a\n{ENROOT_SETTINGS}"
              f'PATH={os.path.dirname(enroot)}:$PATH\nexec {enroot} "$@"', 0o755)


def pyxis_line() -> str:
    return f"required {PYXIS} container_scope=global\n"


def in_container(runtime: str, image: str, *options: str) -> list[str]:
    """The words before a program. The container sees the lab's /home."""
    folder = f"{IMAGES}/pyxis_{image}"
    return {
        "apptainer": ["apptainer", "exec", "--bind", "/home", *options, folder],
        "charliecloud": ["ch-run", "--bind", "/home", "--set-env", *options, folder, "--"],
        "enroot": ["enroot", "start", "--mount", "/home:/home", *options, f"pyxis_{image}"],
    }[runtime]


def pyxis_options(image: str) -> list[str]:
    """For srun. Only BusyBox is small enough to be unpacked for each step."""
    choice = "image=/var/tmp/busybox.sqsh" if image == "busybox" else f"name={image}"
    return [f"--container-{choice}", "--container-mounts=/home:/home"]
