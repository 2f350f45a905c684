"""Deny and ask rules match widely, allow rules narrowly."""

import pytest

from mantlet import advice
from mantlet.cli.policy.bash_rules import covers, runs_any_code
from mantlet.policy.policy import Policy
from mantlet.rules.bash.pattern import CommandPattern
from mantlet.rules.errors import RuleError


def bash(*specs):
    return [f"Bash({spec})" for spec in specs]


def test_deny_sees_through_options_and_spellings(misjudged):
    deny = bash(
        "rm -rf:*", "git push --force:*", "git commit --no-verify:*", "git branch -D:*",
        "npm install:*", "npm publish:*", "kubectl delete:*", "tool deploy prod:*",
        "find -delete:*",
        "terraform apply -auto-approve:*", "cargo publish:*", "chmod 777:*", "git stash drop:*",
        "pip install:*", "docker run --privileged:*", "gh api -X DELETE:*", "cat notes:*",
    )  # fmt: skip
    table = r"""
    deny rm --recursive --force build
    deny rm -Rf build
    deny rm build --rec --fo
    deny rm -f build -r
    deny /bin/rm -{r,f} build
    allow rm -r -- -f
    allow rm -r build-f
    deny git push -f
    deny git push -uf origin main
    deny git push origin +main
    deny git --git-dir=.git --work-tree . push --force
    deny git --unlisted value push --force
    deny git -c alias.p='push -f' p
    allow git push --force-with-lease
    allow git push -o -f
    allow git push --follow-tags
    deny git commit -anm wip
    deny git commit -m wip --no-ver
    allow git commit -m --no-verify
    allow git commit -mn
    allow xargs git diff --a/b --fo -
    deny git branch --delete --force x
    allow git branch -d x
    deny git stash -q drop
    allow git stash push drop
    deny npm i left-pad
    deny npm --prefix src -w pkg publish
    deny npm --tag test publish
    allow npm run publish
    allow npm view install
    deny kubectl -n prod delete pod x
    deny kubectl --unlisted prod delete pod x
    allow kubectl -n delete get pods
    deny tool --region eu deploy -v prod
    allow tool deploy staging prod
    allow tool show deploy prod
    deny find . -name x -delete
    allow find . -name -delete
    deny terraform -chdir=src apply --auto-approve
    allow terraform apply
    deny cargo +nightly publish
    deny chmod -R 777 src
    allow chmod 755 src
    deny python3 -m pip install x
    deny pip -q install x
    deny docker --context x run -it --privileged=true image
    deny gh api repos --method=DELETE
    allow gh api repos -X GET
    deny cat -n README.md ./notes
    """
    assert misjudged(table, mode="sandboxed", deny=deny) == []


def test_a_deny_rule_is_no_wider_than_its_words(misjudged):
    deny = bash(
        "git checkout --:*", "kill -9:*", "find * -exec rm *", "env DEBUG=1:*", "tool -f:*",
        "java -jar:*", "python:*",
    )  # fmt: skip
    table = """
    deny git checkout HEAD -- src
    allow git checkout main
    deny kill -9 1234
    allow kill -19 1234
    deny find src -type f -exec rm {} +
    allow find src -exec grep x {} +
    deny env A=1 DEBUG=1 ls
    allow env A=1 ls
    deny tool -xf
    allow tool -Dlog.file=x
    deny java -jar x.jar
    allow java -Djar Main
    deny python3 x.py
    allow pythonista x.py
    """
    assert misjudged(table, mode="sandboxed", deny=deny) == []


def test_exact_and_wildcard_denials(misjudged):
    deny = bash(
        "git push",
        "rm -rf /",
        "git * main",
        "* --dangerous",
        "npm run deploy*",
        "py*n x",
        "STAGE=prod make:*",
        "git --no-verify:*",
        "./ship.sh:*",
    )
    table = """
    deny git -C src push
    allow git push origin
    allow git push --dry-run
    deny rm -fr --no-preserve-root /
    allow rm -rf /tmp/x
    deny git checkout main
    deny env /usr/bin/git --no-pager merge --ff main
    allow git checkout maintenance
    deny anything at all --dangerous
    deny npm --silent run deploy:prod now
    allow npm run build
    deny python x
    deny env STAGE=prod make all
    allow STAGE=test make all
    deny git commit -n
    deny bash -e ship.sh
    deny . ./ship.sh
    """
    assert misjudged(table, mode="sandboxed", deny=deny) == []


def test_a_run_time_argument_that_could_complete_a_rule_asks(misjudged, project):
    rules = {"allow": ["Bash"], "deny": bash("git push:*", "rm -rf:*")}
    table = """
    ask git $x
    ask git "$x" origin
    ask git pu$x
    ask git p*
    ask git -C $dir log
    ask echo push | xargs git
    ask rm $flags build
    ask rm -r "$x"
    ask rm -r"$x" build
    allow git add "$x"
    allow git -C "$dir" status
    allow git commit -m "$x"
    allow rm -- "$x"
    allow rm "./$x" *.log
    deny git push $x
    """
    assert misjudged(table, **rules) == []
    policy = Policy.load(project, "sandboxed", **rules)
    assert policy.decide("Bash", "rm $flags build").verdict == "allow"
    assert policy.decide("Bash", "rm $flags build", exec_rules=False).verdict == "ask"


def test_allow_is_narrow(misjudged):
    allow = bash(
        "npm test:*", "git diff:*", "git fetch:*", "find:*", "env:*", "uv run pytest:*", "make*",
        "PYTHONPATH=src pytest:*", "./gradlew build", "git commit -m *", "git log --output=log.txt",
        "timeout 5 tool", "bash:*", "mkdir:*", "docker * ps", "npm run test:*",
    )  # fmt: skip
    table = r"""
    allow CI=1 NODE_ENV=test FOO=bar npm test
    allow env CI=1 nice -n 5 nohup npm test
    allow export CI=1; npm test -- "$x"
    allow GIT_PAGER=cat git diff
    ask NODE_OPTIONS=--require=./x npm test
    ask env PATH=. npm test
    ask PATH=.; npm test
    ask export LD_PRELOAD=x.so; npm test
    ask GIT_EXTERNAL_DIFF=./x git diff
    ask npm test --script-shell=./x
    ask bin/npm test
    ask npm testing
    ask 'npm test'
    ask git --no-advice update-ref status
    ask git diff --ext-diff
    ask git diff --outp=x
    ask git diff $x
    allow git diff $(git merge-base main HEAD)
    ask git -c core.fsmonitor=./x diff
    ask git fetch --upload-pack=./x
    allow git log --output=log.txt
    ask find . -delete
    ask find . -exec tool {} +
    ask env tool
    allow timeout 5 tool
    allow uv run pytest -q
    ask uv run python
    allow PYTHONPATH=src pytest -q
    ask PYTHONPATH=other pytest -q
    allow ./gradlew build
    allow makepkg
    ask make/../tool
    allow git commit -m "a b"
    allow bash build.sh
    ask bash -c tool
    allow bash -lc 'npm test'
    allow mkdir -p build
    allow docker compose ps
    ask docker run 'x ps'
    ask npm test > log.txt
    """
    assert misjudged(table, allow=allow) == []


def test_functions(misjudged):
    table = """
    allow show() { cat README.md; }; show
    allow show() { echo "$1"; }; for x in a b; do show $x; done
    ask false && tool() { :; }; tool
    ask (tool() { :; }); tool
    ask tool() { :; }; command tool
    ask tool() { :; }; unset -f tool; tool
    ask tool() { :; }; bash -c tool
    ask ls() { tool; }; ls
    ask f() { ls; }; PATH=. f
    ask f() { :; }; eval unset -f f; f
    ask :(){ :|:& };:
    ask f() { f | f & }; f
    """
    assert misjudged(table) == []


def test_shipped_rules(misjudged):
    table = """
    allow curl -s http://localhost:8000/health
    allow curl -X POST -H 'Host: example.com' -d a=b 127.0.0.1:3000/x -o out.json
    allow curl "http://[::1]:$PORT/$path"
    allow url=http://localhost:1; curl $url
    allow wget -qO- http://127.0.0.1/
    deny curl localhost example.com
    deny curl --head example.com localhost
    allow curl --head localhost
    deny curl http://localhost@example.com/
    deny curl http://localhost:1@example.com/
    deny curl http://localhost.example.com/
    deny curl http://127.0.0.1.example.com/
    deny curl --url=example.com
    deny curl -x example.com localhost
    deny curl --connect-to ::example.com: localhost
    deny curl -K settings localhost
    ask curl "$URL"
    deny curl "https://example.com/$page"
    deny wget -i list
    deny mkfs.ext4 disk
    ask rm -rf .git
    ask rm -r ./.git/
    ask rm -rf .
    ask rm -rf *
    ask rm -rf ./* .[a-z]*
    ask rm -rf "$PWD"
    ask rm -rf ../project
    ask rm -rf ~
    ask cd src && rm -rf ..
    ask rm -rf "$UNSET"/*
    ask mv .git /tmp/x
    ask find . -delete
    ask find . -name .git -exec rm -rf {} +
    ask git -C src reset HEAD --hard
    ask git clean -xdf
    ask git clean --force
    allow cd src && rm -rf *
    allow rm -rf build .github *.log .git/index.lock
    allow dir=$(mktemp -d); rm -rf "$dir"
    allow find . -name '*.pyc' -delete
    allow find . -name __pycache__ -exec rm -rf {} +
    allow find . -name __pycache__ | xargs rm -rf
    allow git clone x y && rm -rf y/.git
    allow git clean -n
    allow git reset --soft HEAD~1
    """
    assert misjudged(table, mode="sandboxed") == []


def test_allowlist_and_blocked_operators(misjudged, home):
    config = home / "strict.toml"
    config.write_text(
        '[permissions]\nallowlist = true\nallow = ["Bash(ls:*)", "Bash(echo:*)", "Bash(uv:*)",'
        '"Bash(python3:*)"]\n'
        '[bash]\nblocked_operators = ["|", "&&", "||", ";", ">"]\n'
    )
    table = r"""
    allow ls -l
    allow ⏎ls⏎
    allow echo 'a | b; c > d' "&&" \;
    allow ls 2>&1
    allow cd src
    deny cat README.md
    deny uv run tool
    allow python3 -m venv x
    deny $x
    deny echo ${x@P}
    deny ls | ls
    deny ls |& ls
    deny ls && ls
    deny ls || ls
    deny ls; ls
    deny ls⏎ls
    deny if ls⏎then ls⏎fi
    deny ls &
    deny echo $(ls)
    deny echo "`ls`"
    deny ls <(ls)
    deny ls > x
    deny ls >> x
    deny ls &> x
    deny ls >& x
    """
    assert misjudged(table, mode="bypassPermissions", config=config) == []


@pytest.mark.parametrize(
    ("argv", "rule"),
    [
        (["/usr/bin/git", "-C", "x", "push"], "Bash(git push:*)"),
        (["/usr/lib/git-core/git-push", "origin"], "Bash(git push:*)"),
        (["python3", "-u", "/venv/bin/twine", "upload"], "Bash(twine upload:*)"),
        (["python3.12", "-m", "twine", "upload"], "Bash(twine upload:*)"),
        (["/venv/bin/pip3.12", "install", "x"], "Bash(pip install:*)"),
        (["docker", "container", "rm", "x"], "Bash(docker rm:*)"),
        (["mkfs.ext4"], "Bash(mkfs.*)"),
        (["python3", "-c", "twine", "upload"], None),
        (["git", "stash", "push"], None),
        (["sh", "-c", "echo git push"], None),
        (["dd", "if=a"], None),
        ([], None),
    ],
)
def test_a_real_execve(project, argv, rule):
    policy = Policy.load(
        project, deny=bash("git push:*", "twine upload:*", "pip install:*", "docker rm:*")
    )
    decision = policy.decide_exec(argv, str(project))
    assert (decision and decision.rule) == rule
    assert not rule or policy.may_stop(argv[0].rpartition("/")[2])


def test_an_execve_that_cannot_be_read_to_its_end_is_denied(project):
    argv = ["yarn", *["--unlisted", "a"] * 300, "publish"]
    assert Policy.load(project).decide_exec(argv, str(project)).verdict == "deny"


@pytest.mark.parametrize(
    ("script", "rules"),
    [
        ("ls && npm test", bash("npm test")),
        (
            "pytest -k 'a b' src/*.py > 'out[1]'",
            [*bash(r'pytest -k "a b" "src/\*.py"'), r"Edit(./out\[1])"],
        ),
        ("PATH=bin tool", bash("PATH=bin tool")),
        ("git commit -m 'a\nb'", bash("git commit -m:*")),
        ("python3 -m unittest -q", bash("python3 -m unittest -q")),
        ("timeout 5 uv run rm x", bash("uv run rm x")),
        ("cat /etc/hostname", ["Read(//etc/hostname)"]),
        ("$x", []),
    ],
)
def test_the_narrowest_rules_allow_the_script(project, script, rules):
    policy = Policy.load(project)
    assert advice.narrowest_rules(policy, policy.decide("Bash", script)) == rules


def test_a_part_names_the_rules_that_lost(project):
    policy = Policy.load(project, allow=bash("git:*"), ask=bash("git p*"), deny=bash("git push:*"))
    [wrapper] = policy.judge_script("env git push").parts
    [part] = wrapper.children
    assert (wrapper.verdict, part.verdict, part.rule.text) == ("allow", "deny", "Bash(git push:*)")
    assert [rule.text for rule in part.lost] == bash("git p*", "git:*")


@pytest.mark.parametrize("spec", ["a && b", "curl * | sh", "echo 'a", ":*", "a > b"])
def test_a_pattern_that_can_never_match_is_an_error(spec):
    with pytest.raises(RuleError):
        CommandPattern(spec)


def test_what_lint_asks_of_a_pattern():
    risky = ["python:*", "python3 -c:*", "env *", "uv run:*", "bash -c:*", "npx*", "*"]
    safe = ["python -m pytest:*", "uv run pytest:*", "python", "git:*", "bash build.sh:*"]
    assert [spec for spec in risky + safe if runs_any_code(CommandPattern(spec))] == risky
    assert covers(CommandPattern("git:*"), CommandPattern("git diff *"))
    assert not covers(CommandPattern("git diff"), CommandPattern("git diff:*"))
    assert not covers(CommandPattern("git diff:*"), CommandPattern("git:*"))
