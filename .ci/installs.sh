#!/usr/bin/env bash
# Installs the package in each named way, into a new environment outside the checkout, and uses it
# there. .ci/run calls this, once .venv has the build tools.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

new_environment() {
    rm -rf env
    "$root/.venv/bin/python" -m venv --without-pip env
}

# With the oldest torch that the package declares; the main environment has the newest.
install() {
    "$root/.venv/bin/python" -m pip --python env install --quiet --no-compile torch==2.13.0 "$@"
}

# Builds the sdist, and the wheel from that.
build() {
    [ -d dist ] || "$root/.venv/bin/python" -m build --quiet --outdir dist "$root"
}

use_with_kernels() {
    env/bin/python -c "import neat_bridge._core, neat_bridge.auditing._allocator"
    env/bin/neat-bridge run --frames 10 2>stderr | tee stdout || { cat stderr; return 1; }
    grep -q "neat_bridge (.* kernel)" stdout
    diff /dev/null stderr
}

check_wheel() {
    build
    install "$(echo dist/*.whl)[headless]"
    use_with_kernels
}

check_sdist() {
    build
    install "$(echo dist/*.tar.gz)[headless]"
    use_with_kernels
}

check_git() {
    install "neat_bridge[headless] @ git+file://$root"
    use_with_kernels
}

check_no_compiler() {
    build
    # pip would reuse the wheel that it built from this sdist with a compiler.
    CC=/no/compiler CXX=/no/compiler install --no-cache-dir "$(echo dist/*.tar.gz)[headless]"
    env/bin/neat-bridge run --frames 10 2>stderr | tee stdout || { cat stderr; return 1; }
    cat stderr
    grep -q "neat_bridge (torch path)" stdout
    grep -q "kernels were not built" stderr
    [ "$(wc -l <stderr)" = 1 ]
}

# The tests, with the oldest version of each library that the package declares.
check_oldest() {
    install --group "$root/pyproject.toml:oldest" "$root"
    env/bin/neat-bridge info
    # What is ignored needs torchvision throughout, or in a way that the plugin cannot see.
    # torch 2.13 is no oracle for quantisation: it rounds ties otherwise than later releases.
    PYTHONPATH="$root/.ci" env/bin/pytest -q -rfEs -p no:cacheprovider -p without_peers \
        --deselect tests/ops/test_semantics.py::test_quantize_and_dequantize_have_torchs_values \
        --ignore="$root"/tests/{docs,transforms,cli/test_run_presets.py} "$root/tests"
}

for way in "$@"; do
    echo "--- $way"
    new_environment
    "check_$way"
done
