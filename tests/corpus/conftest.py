import ast
import re
import shlex

import pytest

from jaxtn.corpus import read_corpus

_HINT = re.compile(r"(--[a-z-]+(?: (?:'[^']*'|[^\s(]+))*?) \((\w+=[^=()]+(?:, \w+=[^=()]+)*) in Python\)")


@pytest.fixture
def read_with_hints(cli):
    """Read a file in Python and with `jaxtn inspect`, applying one hint from each expected error."""

    def read_file(path, error_count=0, hint_index=0, **options):
        flags = [
            "--" + name.replace("_", "-") + f"={value}" * (value is not True)
            for name, value in options.items()
        ]
        for _ in range(error_count):
            with pytest.raises(ValueError) as error:
                read_corpus(path, **options)
            assert str(error.value) in cli("inspect", path, *flags).err
            cli_hint, python_hint = _HINT.findall(str(error.value))[hint_index]
            keywords = ast.parse(f"f({python_hint})").body[0].value.keywords
            options |= {keyword.arg: ast.literal_eval(keyword.value) for keyword in keywords}
            flags += shlex.split(cli_hint)
        corpus, result = read_corpus(path, **options), cli("inspect", path, *flags)
        assert result.status == 0, result.err
        summary = "Read {:,} documents, {:,} terms, {:,.0f} tokens".format(*corpus.shape, corpus.counts.sum())
        assert summary in result.err
        return corpus

    return read_file
