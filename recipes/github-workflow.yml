# Copy to .github/workflows/mantlet.yml, and name the repository and commit of your copy of mantlet.
name: mantlet
on: pull_request

permissions:
  contents: read

jobs:
  agent:
    runs-on: ubuntu-latest
    timeout-minutes: 70
    steps:
      - uses: OWNER/mantlet@COMMIT
        with:
          prompt: Run the tests, and fix what fails.
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
