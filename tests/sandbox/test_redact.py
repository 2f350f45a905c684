import pytest

from mantlet.sandbox.redact import MARK, host_secrets, redact

# In each, § stands for the secret.
TYPED = [
    "git clone https://me:§@git.test/r.git",
    "git clone https://§@git.test/r.git",
    "psql postgres://app:§@db.test:5432/app",
    "curl -H 'Authorization: Bearer §' https://a.test",
    'curl -H "authorization: token §" https://a.test',
    "curl -H 'X-Api-Key: §' https://a.test",
    "curl -H 'PRIVATE-TOKEN: §' https://a.test",
    "curl -H 'Cookie: §' https://a.test",
    "curl -u me:§ https://a.test",
    "curl --user 'me:§' https://a.test",
    "curl 'https://a.test/?a=1&access_token=§&b=2'",
    "https://a.test/v1?key=§",
    """curl -d '{"password": "§"}' https://a.test""",
    r"""curl -d "{\"client_secret\":\"§\"}" https://a.test""",
    "API_KEY=§ make deploy",
    "export AWS_SECRET_ACCESS_KEY='§'; make",
    'PGPASSWORD="§" psql',
    "DB_PASS=§ GITHUB_TOKEN_PROD=§ ./run",
    "tool --token § --password=§ --api-key '§'",
    "mysql -u root -p§ app",
    "docker login -u me -p § registry.test",
    "sshpass -p § ssh host",
    "redis-cli -a § ping",
    "KEY=§ AWS_CREDS=§ PASSWORD=$'§' make",
    "sqlcmd 'Server=a;Pwd=§;'",
    "gh secret set NAME --body §",
    "echo 'machine a.test login me password §' > .netrc",
    "npm config set //r.test/:_authToken §",
    "aws configure set aws_secret_access_key §",
    """python -c 'os.environ["API_KEY"] = "§"'""",
]
KEPT = [
    "git clone git@git.test:me/r.git ssh://git@git.test/r",
    "git commit --author=me -m 'Fix the token parser'",
    "pytest tests/test_auth.py::test_token -k password",
    "sort --key=2 -u a:b; docker run -u 1000:1000 -p 80:80 image",
    "run --max-tokens=100 --token-file /tmp/t --password-stdin",
    'curl -H "Authorization: Bearer $TOKEN" https://a.test',
    'TOKEN="$(cat file)" KEY=`id` API_KEY=$OTHER make',
    'grep "token=" a.py && echo "done"',
    "pip install task-scheduler-for-python; echo $npm_config_registry",
    "echo 'PASS: done'; python -c 'f(primary_key=True)'",
    "mysql -P3306 -p app",
    "PWD=/srv npm view http://a.test:4873/@scope/name",
]


@pytest.mark.parametrize("secret", ["hunter2", "Zx9+/q.7_Lm-40==", "p@ss!w0rd"])
@pytest.mark.parametrize("text", TYPED)
def test_a_typed_secret_goes_and_the_rest_stays(text, secret):
    if "://" in text.partition("§")[0] and "@" in text:
        secret = secret.replace("/", "%2F")
    assert redact(text.replace("§", secret), []).replace("me:", "").replace("app:", "") == (
        text.replace("§", MARK).replace("me:", "").replace("app:", "")
    )


@pytest.mark.parametrize(
    "token",
    ["ghp_" + "a1" * 18, "sk-ant-" + "a1" * 20, "AKIA" + "A1" * 8, "eyJ" + "a1" * 9 + ".b.c"],
)
def test_a_token_is_known_by_its_shape(token):
    assert redact(f"echo {token} | tool", []) == f"echo {MARK} | tool"


def test_a_password_with_a_bare_slash_goes():
    assert (
        redact("psql postgres://app:a/b@db.test/app", [])
        == f"psql postgres://app:{MARK}@db.test/app"
    )


def test_a_private_key_goes():
    start, end = "-----BEGIN RSA PRIVATE KEY-----", "-----END RSA PRIVATE KEY-----"
    assert redact(f"{start}\nAAAA+/\nBB==\n{end}", []) == f"{start}\n{MARK}\n{end}"


@pytest.mark.parametrize("text", KEPT)
def test_ordinary_commands_stay_whole(text):
    assert redact(text, []) == text


def test_values_of_secret_variables_go_wherever_they_stand(monkeypatch):
    monkeypatch.setenv("Deploy_Token", "plain-looking")
    monkeypatch.setenv("TOKEN_FILE", "notes.txt")
    monkeypatch.setenv("USE_AUTH", "true")
    text = "echo xplain-lookingx notes.txt true"
    assert redact(text, host_secrets()) == f"echo x{MARK}x notes.txt true"
