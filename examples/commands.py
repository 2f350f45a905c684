"""Run commands in the current repository, and handle a refusal."""

import mantlet

with mantlet.Executor(".", mode="sandboxed", deny=["Bash(git push:*)"]) as executor:
    result = executor.run("git log --oneline | wc -l", timeout=60)
    print(f"{result.stdout.strip()} commit(s), exit status {result.exit_code}")
    try:
        executor.run("git push")
    except mantlet.Denied as refusal:
        print("refused by", refusal.decision.rule)
