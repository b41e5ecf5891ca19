name: ci
on:
  push: {branches: [main]}
  pull_request:

permissions: {contents: read}
concurrency: {group: "${{ github.ref }}", cancel-in-progress: true}

jobs:
  check:
    name: ${{ matrix.target }} on ${{ matrix.python }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11"]
        target: [lint, test, test-lowest, test-install, test-browser, test-services]
        include: [{python: "3.13", target: test}]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "${{ matrix.python }}"}
      - uses: mamba-org/setup-micromamba@v2
        if: matrix.target == 'test-install' || matrix.target == 'test-services'
      - run: make ${{ matrix.target }}
