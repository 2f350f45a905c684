"""Path rules reach redirects and known arguments, wherever the script has moved to."""

from mantlet.policy.policy import Policy

RULES = {"deny": ["Read(secrets/**)", "Edit(src/**)"]}


def test_denied_files_are_out_of_reach(misjudged):
    table = r"""
    deny cat .en?
    deny cat .e*
    deny cat .[[:alpha:]]nv
    deny cat s*/*.txt
    deny cat link-*
    deny cat {README.md,.env}
    deny cat ~/project/.env
    deny cat "$HOME/project/.env"
    deny cat "$PWD"/secrets/key.txt
    deny cat "$dir/.env"
    deny cat "secrets/$name"
    deny f=.env; cat "$f"
    deny for f in secrets/*; do cat $f; done
    deny echo "$(< .env)"
    deny exec 3<> .env
    deny while read x; do :; done < .env
    deny grep -r x secrets
    deny ls secrets
    deny cp -r secrets docs
    deny env -C secrets cat key.txt
    deny git -C secrets diff --no-index /dev/null key.txt
    deny bash -c 'cd secrets; cat key.txt'
    deny pushd secrets; cat key.txt
    deny eval cd secrets; cat key.txt
    deny cd docs; cd ../secrets; cat key.txt
    deny cd docs; cd -; cat secrets/key.txt
    deny (cd docs); cat secrets/key.txt
    deny cd docs | cat; cat secrets/key.txt
    deny cd docs & cat secrets/key.txt
    deny cd missing; cat secrets/key.txt
    deny false && cd docs; cat secrets/key.txt
    deny if x; then cd secrets; fi; cat key.txt
    deny cd() { :; }; cd docs; cat secrets/key.txt
    deny show() { cat key.txt; }; cd secrets; show
    deny echo x >| src/new
    deny echo x &>> src/new
    deny echo x >& src/new
    deny { echo x; } > src/new
    deny rm -r src
    deny mv README.md src
    deny cp config .git/
    deny cp -t .git config
    allow cat *.md .env.e*
    allow cat '.e*'
    allow cp .env.example .env
    allow cp src/app.py docs
    allow rm link-env
    allow du -sh *
    allow ls -l .env; test -f .env
    allow cd docs && cat secrets/key.txt
    allow (cd secrets); cat key.txt
    """
    assert misjudged(table, mode="sandboxed", **RULES) == []


def test_reads_pass_by_default_only_inside_the_workspace(misjudged):
    table = r"""
    ask cat /etc/hostname
    ask cat ../elsewhere/notes.txt
    ask cat link-out/notes.txt
    ask cat link-out/../.gitconfig
    ask cat ~/.gitconfig
    ask cat ~root/x
    ask ls ..
    ask cd; ls
    ask cd "$x"; ls
    ask git -C .. status
    ask cat "$FILE"
    ask cat $(echo /etc/hostname)
    ask echo /etc/hostname | xargs cat
    ask ls; xargs cat
    ask s=p; for i in 1 2; do sed -n "$s" README.md; s='w x'; done
    ask f=README.md; show() { cat $f; }; f=/etc/hostname; show
    ask f=README.md; trap 'cat $f' EXIT; f=/etc/hostname
    ask a=x; b=x; while :; do cat $a; a=$b; b=/etc/hostname; done
    allow for f in src/*; do cat $f; done; for f in docs/*; do cat $f; done
    allow for d in src docs; do for f in $d/*; do cat "$f"; done; done
    ask grep x README.md | xargs cat
    ask cat < /dev/tcp/localhost/1
    ask cd src; for i in 1 2; do cd ..; done; ls
    allow cd src && ls && cd .. && cat README.md
    allow cd "$(git rev-parse --show-toplevel)" && ls
    allow for f in src/*.py; do wc -l "$f"; done
    allow wc -l $(git ls-files)
    allow find . -name '*.py' | sort | xargs -I{} head {}
    allow git ls-files | while read -r f; do wc -l "$f"; done
    allow diff <(sort README.md) - < /dev/null > /dev/stderr
    allow /bin/cat README.md
    allow grep -rl "$x" . | grep -v test | xargs cat
    """
    assert misjudged(table) == []


def test_a_file_named_like_an_option_is_noticed(misjudged, project):
    assert misjudged("allow rg x R*") == []
    (project / "--pre=tool").touch()
    assert misjudged("ask rg x -- README.md; rg x [-R]*") == []


def test_commands_that_only_edit_follow_the_edit_rules(misjudged):
    table = """
    allow sed -i s/a/b/ docs/index.md
    allow mkdir docs/new && cp README.md docs/new/
    ask touch docs/a README.md
    ask rm docs/index.md
    """
    assert misjudged(table, allow=["Edit(docs/**)"]) == []
    table = """
    allow sed -i s/a/b/ README.md && mv README.md docs
    ask touch ../x
    ask sed -i e README.md
    """
    assert misjudged(table, mode="acceptEdits") == []


def test_no_allow_rule_lifts_plan(misjudged):
    table = """
    allow git log | head
    deny make
    deny echo x > docs/x
    deny cat /etc/hostname
    """
    assert misjudged(table, mode="plan", allow=["Bash", "Edit(**)"]) == []


def test_a_part_has_the_resolved_path(project):
    part = Policy.load(project).judge_script("cd src; cat ../link-env").deciding
    assert (part.link, part.target) == (f"{project}/link-env", f"{project}/.env")


def test_git_is_not_read_only_in_a_committed_bare_repository(misjudged, project):
    (project / "docs/HEAD").write_text("ref: refs/heads/main\n")
    table = """
    ask cd docs && git status
    ask git -C docs/refs log
    allow git -C src status
    allow git log docs
    """
    assert misjudged(table) == []
