#!/bin/sh
# Run the kernels' tests under AddressSanitizer and UndefinedBehaviorSanitizer. Needs Linux and GCC.
# The instrumented library is built in a copy of the package, so the checkout's own is untouched.
set -eu
cd "$(dirname "$0")/.."

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -R hwsim tests setup.py pyproject.toml README.md LICENSE "$copy"
find "$copy" -name "*.so" -delete
python=$PWD/.venv/bin/python
cd "$copy"
mkdir rtl golden
sed -i 's/"-O3"/"-O1"/' setup.py # At -O3, the instrumented kernels take many minutes to compile.

CC=gcc CFLAGS="-g1 -fno-wrapv -fsanitize=address,undefined -fno-sanitize-recover=all" \
    "$python" setup.py --quiet build_ext --inplace
# Python itself leaks at exit. PyTorch throws C++ exceptions, so ASan must find that library loaded.
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0 "$python" -m pytest --quiet --capture=sys \
    --ignore tests/hwsim/backends/fast/test_neon.py \
    tests/hwsim/backends/fast tests/hwsim/backends/test_likelihood.py \
    tests/hwsim/quantization/test_loops.py
