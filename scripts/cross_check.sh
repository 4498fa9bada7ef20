#!/usr/bin/env bash
# Cross-builds for aarch64 and runs a short gate under qemu-user: on NEON, then on 512-bit SVE.
# Needs Debian's gcc-aarch64-linux-gnu, qemu-user and mmdebstrap. Arguments go to `kernelgate verify`.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$PWD/build/aarch64
root=$work/root
mkdir -p "$work"

if [ ! -d "$root" ]; then
  . /etc/os-release
  mmdebstrap --quiet --variant=extract --architectures=arm64 --include=python3,libpython3-dev,libgomp1,libstdc++6 \
    "$VERSION_CODENAME" "$root.partial" /etc/apt/sources.list.d/debian.sources
  mv "$root.partial" "$root"
fi

# The gate starts its children through sys.executable, so that has to be this wrapper.
cat > "$work/python" <<WRAPPER
#!/bin/sh
PYTHONHOME="$root/usr" exec qemu-aarch64 -cpu "\${EMULATED_CPU:-cortex-a72}" -L "$root" -0 "\$0" "$root/usr/bin/python3" "\$@"
WRAPPER
chmod +x "$work/python"
version=$("$work/python" -c 'import sysconfig; print(sysconfig.get_python_version())')

python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' > "$work/requirements"
[ -d "$work/site" ] || pip install --quiet --target "$work/site" --only-binary :all: --python-version "$version" \
  --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 -r "$work/requirements"

cat > "$work/cross.ini" <<CROSS
[binaries]
c = 'aarch64-linux-gnu-gcc'
python = '$work/python'
[built-in options]
c_args = ['-idirafter', '$root/usr/include']
[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'
CROSS

check() {
  local name=$1 bits=$2 cpu=$3
  shift 3
  PYTHONPATH=$work/site meson setup --reconfigure "$work/$name" --cross-file "$work/cross.ini" -Dsve_bits="$bits" \
    -Dpython.platlibdir="$work/$name/site" -Dpython.purelibdir="$work/$name/site" >/dev/null
  meson install -C "$work/$name" >/dev/null
  echo "== $name"
  (cd "$work" && PYTHONPATH=$work/$name/site:$work/site EMULATED_CPU=$cpu ./python -m kernelgate verify "$@")
}
check neon 0 cortex-a72 "$@"
check sve512 512 max,sve-default-vector-length=64,pauth=off "$@"
