"""The command as a user meets it."""

import contextlib
import inspect
import os
import pty
import subprocess
import sys
import termios

import pytest
from text_kit import byte_tokenizer, contents, ids_of, jsonl, numbered_texts

from tokenlane import tokenize
from tokenlane.cli import main


def test_the_command_reports_its_counts_and_then_that_it_has_finished(desk, capsys):
    source = desk.write("a.jsonl", '{"body": "a", "id": 1, "url": "u"}\n{"body": null}\nbad\n')
    options = ["--text-column", "body", "--keep", "id,url", "--bos", "<s>", "--eos", "257"]
    arguments = desk.command(source, desk.out, *options, "--skip-bad")[3:]
    assert main(arguments) == 0
    counts = (
        "3 tokens of 1 document in 1 shard.\n"
        "The records were read as --kind text, with no chat template.\n"
        "Skipped 1 empty text and 1 bad record. "
        f"{desk.out}/_bad_records.jsonl lists the bad ones.\n         1  this is not valid JSON\n"
    )
    assert capsys.readouterr() == (
        f"{desk.out} is finished: {counts}",
        "files 1/1, shards 1/1, tokens 3\n",
    )
    assert ids_of(desk.out) == [[256, 97, 257]]
    before = contents(desk.out)
    assert main(arguments) == 0
    assert capsys.readouterr() == (f"{desk.out} is already finished: {counts}", "")
    assert contents(desk.out) == before


def test_each_keyword_argument_has_a_flag_and_is_documented(capsys):
    with pytest.raises(SystemExit):
        main(["tokenize", "--help"])
    flags = capsys.readouterr().out.replace(",", " ").split()
    other_names = {
        "add_special_tokens": "no-special-tokens",
        "storage_options": "storage-option",
        "progress": "quiet",
    }
    _, _, *keywords = inspect.signature(tokenize).parameters
    for name in keywords:
        assert f"--{other_names.get(name, name.replace('_', '-'))}" in flags
        assert f"    {name}: " in tokenize.__doc__


def test_the_tokenizers_own_tokens_and_the_progress_can_be_turned_off(desk, capsys):
    byte_tokenizer(desk.tokenizer, adds=("<s>", ""))
    command = desk.command(desk.write("a.txt", "a"), desk.out, "--no-special-tokens", "--quiet")
    assert main(command[3:]) == 0
    assert (ids_of(desk.out), capsys.readouterr().err) == ([[97]], "")


@pytest.mark.parametrize("wrong", [["--part", "2/2"], ["--dtype", "uint8"], ["--workers", "0"]])
def test_a_mistake_gets_one_line(desk, wrong):
    result = desk.run(desk.write("a.txt", "a"), desk.out, *wrong)
    assert result.returncode != 0
    assert result.stderr.count("\n") == 1 and wrong[0] in result.stderr


def test_a_terminal_gets_bars_of_files_and_tokens(desk):
    for count in (100, 101):
        desk.write(f"in/{count}.jsonl", jsonl(numbered_texts(count)))
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    shown = b""
    with subprocess.Popen(desk.command(desk.folder / "in", desk.out), stderr=terminal):
        os.close(terminal)
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as reader:
            while more := reader.read(4096):
                shown += more
    assert b"files 2/2, shards 1/1 100%" in shown and b" tokens/s" in shown


def test_a_script_needs_no_main_guard_and_importing_loads_no_heavy_package(desk):
    desk.write("a.jsonl", jsonl(numbered_texts(300)))
    script = desk.write(
        "script.py",
        "import sys\n"
        "from tokenlane.pretokenize import tokenize\n"
        "print({'pyarrow', 'tokenizers', 'huggingface_hub'} & set(sys.modules))\n"
        "print(tokenize('a.jsonl', 'out', tokenizer='.', workers=2).documents)\n",
    )
    printed = subprocess.check_output([sys.executable, script], cwd=desk.folder, text=True)
    assert printed == "set()\n300\n"
