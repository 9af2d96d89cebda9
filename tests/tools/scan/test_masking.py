import pytest

from rerail.guard.masking import masked

KEY = "aB3" * 12  # assembled here, so that no scanner takes this file for a leak


@pytest.mark.parametrize(
    "template",
    [
        *(prefix + "{}" for prefix in ("sk-", "sk-ant-api03-", "ghp_", "hf_", "xoxb-", "AIza", "sk_live_")),
        "eyJ{0}.eyJ{0}.{0}",
        "Authorization: Bearer {}",
        "postgres://app:{}@db/main",
        "export AWS_SECRET_ACCESS_KEY={}",
        '{{"api_key": "{}"}}',
        "password: {}",
        "my password is {}",
        "-----BEGIN RSA PRIVATE KEY-----\n{0}\n{0}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_secrets_are_masked_and_their_surroundings_kept(template):
    result = masked(f"before {template.format(KEY)} after")
    assert "aB3" not in result
    assert (result[:7], result[-6:]) == ("before ", " after")


@pytest.mark.parametrize(
    "text",
    [
        "token = next_token(stream)",
        "max_tokens=1024, pad_token_id=50256",
        "API_KEY=$API_KEY",
        "the bearer instrument of a risk-free task-oriented-architecture",
        "commit 3c585b3a9f2c4e1d8b7a6f5e4d3c2b1a09876543 at https://example.org:8080/a",
    ],
)
def test_code_and_prose_stay(text):
    assert masked(text) == text
