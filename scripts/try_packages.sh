#!/usr/bin/env bash
# Install the last commit from a wheel and from a git URL, and test each outside the checkout.
set -euo pipefail
python=$("$1" -c 'import sys; print(sys.executable)')
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

pip() { "$python" -m pip --quiet "$@" --no-deps --no-build-isolation; }
git clone --quiet "$checkout" source
pip wheel ./source
image=$("$python" -c 'from matplotlib import cbook; print(cbook.get_sample_data("grace_hopper.jpg", False))')

for package in "$work"/compositor_d2-*.whl "git+file://$checkout"; do
    cd "$(mktemp -d "$work/try.XXXX")"
    pip install --target site "$package"
    export PYTHONPATH=$PWD/site
    for name in compositor_d2 compositor_d2_cli; do
        "$python" -c "import os, $name; assert $name.__file__.startswith(os.getcwd())"
    done
    site/bin/compositor-d2 train --config-file tiny SOLVER.MAX_ITER 2 >train.log
    site/bin/compositor-d2 predict "$image" --output trained --weights output/tiny/model_final.pth
    site/bin/compositor-d2 predict "$image" --output pretrained
    test -s trained/parts/grace_hopper.png -a -s pretrained/overlay/grace_hopper.jpg
    unset PYTHONPATH
    echo "works: $package"
done
