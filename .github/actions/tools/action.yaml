name: Tools
description: Installs Rust, and the micromamba with which the scripts install the rest.
inputs:
  cache-key:
    description: Tells this job's build cache from those of the other jobs in its matrix.
    required: true
runs:
  using: composite
  steps:
    - uses: mamba-org/setup-micromamba@v2
    - shell: bash
      run: |
        rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
        rustup default 1.95
        # The tests of a full disk mount a small one in a user namespace.
        sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
    - uses: Swatinem/rust-cache@v2
      with:
        key: ${{ inputs.cache-key }}
