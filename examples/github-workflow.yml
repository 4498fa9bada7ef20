# Copy this to .github/workflows/kernels.yml, then set the values under `env`.
name: Kernels

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  BACKEND: my_kernels.py # a path in your repository
  BUILD: "true" # the command that compiles your kernels in place, such as `make`
  KERNELGATE: third_party/kernelgate # where your repository keeps kernelgate, as a submodule or a copy
  ROWS: --quick # or, for your own layers: --shapes ../head/shapes.txt

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
        working-directory: head
    steps:
      - uses: actions/checkout@v5
        with:
          path: head
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install and build
        id: build
        run: |
          pip install "./$KERNELGATE"
          bash -ec "$BUILD"

      - name: Verify
        run: kernelgate verify "$BACKEND" --time 120 --json ../results/verify.json --junit ../results/verify.xml

      # Hosted runners differ from job to job, so the base branch is timed here, on the same one.
      - name: Check out the base branch
        if: github.event_name == 'pull_request'
        uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
          submodules: recursive
          persist-credentials: false
      - name: Time the base branch
        if: github.event_name == 'pull_request'
        working-directory: base
        run: |
          if [ ! -f "$BACKEND" ]; then
            echo "::warning::The base branch has no $BACKEND, so speed is not compared."
            exit 0
          fi
          bash -ec "$BUILD"
          read -ra rows <<< "$ROWS"
          # Status 1 means that the base has wrong rows, which this change may be fixing.
          kernelgate bench "$BACKEND" "${rows[@]}" --peers none --json ../baseline.json || [ $? -eq 1 ]
      - name: Time this change
        run: |
          read -ra rows <<< "$ROWS"
          kernelgate bench "$BACKEND" "${rows[@]}" --json ../results/bench.json

      - name: Compare, and make the dashboard
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: |
          baseline=()
          if [ -f ../baseline.json ] && [ -f ../results/bench.json ]; then
            baseline=(--baseline ../baseline.json)
          fi
          kernelgate report ../results/*.json "${baseline[@]}" --html ../results/dashboard.html --markdown |
            tee -a "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: kernelgate
          path: results
