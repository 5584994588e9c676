"""The output folder: its shards, its index, and the saved work of an unfinished run.

Any number of runs may use it at once. They take no lock: each file appears whole, and two runs that
make the same file make the same bytes.

A manifest says what a run was asked to make. Both plan.json and index.json begin with it.
"""

import base64
import contextlib
import dataclasses
import hashlib
import json
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from tokenlane._support.atomic import written_whole
from tokenlane.errors import ConfigError, DataError
from tokenlane.pretokenize._encode.encoder import Encoder, library_version
from tokenlane.pretokenize._job.plan import InputOffset, Plan
from tokenlane.pretokenize._read.files import HubFile
from tokenlane.pretokenize._read.inputs import Input
from tokenlane.pretokenize._settings import RULES, UNRECORDED, option
from tokenlane.pretokenize._summary import BAD_RECORDS

_UNFINISHED = "_unfinished"
_DISCARDED = ".discarded-"
_NOT_OURS = "is damaged, or is other data than tokenlane's. Give a new or empty folder."
_SHARD_FILE = re.compile(r"shard-\d+\.(parquet|npy|offsets\.npy)")
Json = dict[str, Any]

FORMAT = "tokenlane-shards"
INDEX_VERSION = 1
PLAN_VERSION = RULES


class Save(NamedTuple):
    """The documents of a short range of the input, kept until their shard is written.

    It is named for where it starts, and tells where it stops, so that saves form a chain.
    """

    documents: pa.Table
    stop: InputOffset
    empty: int
    bad: int
    rejected: Sequence[Json] = ()  # Each bad record's place and reason. Earlier saves have none.


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._work = path / _UNFINISHED
        self._index = path / "index.json"
        self._plan = self._work / "plan.json"
        self._stamps: dict[int, str] = {}  # For the shards whose input is not that of the plan.

    def refuse_other_data(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise ConfigError(f"the output {self.path} is a file. Give a new or empty folder.")
        names = sorted(os.listdir(self.path)) if self.path.exists() else []
        begun = self._plan.exists() or self._index.exists()
        for name in names:
            ours = name == _UNFINISHED or (
                begun and (_SHARD_FILE.fullmatch(name) or name == BAD_RECORDS)
            )
            if not (ours or name.startswith(".") or name in ("lost+found", self._index.name)):
                raise ConfigError(
                    f"the output {self.path} holds other data, such as {name}. "
                    "Give a new or empty folder."
                )

    def read_manifest(self) -> Json | None:
        """What the run in this folder was asked to make, whether it is finished or not."""
        return self._read(self._plan) or self._read(self._index)

    def read_index(self, manifest: Json, inputs: list[Input]) -> Json | None:
        """The index if the folder is finished. It must be of this manifest, with all its shards."""
        index = self._read(self._index)
        if index is None:
            return None
        if _has_same_bytes(index, manifest, inputs):
            manifest = manifest | {"input": index["input"]}
        self._refuse_another_run(self._index, index, manifest)
        for shard in index["shards"]:
            if not self._is_there(shard):
                raise DataError(
                    f"{self.path / shard['file']} is missing or has changed size since it was "
                    "written. Restore it, or tokenize into a new folder."
                )
        return index

    def read_plan(self, manifest: Json, inputs: list[Input]) -> Plan | None:
        """The plan of an unfinished run, which must be of this manifest, but for mended files."""
        saved = self._read(self._plan)
        if saved is None:
            return None
        then, now = saved.get("files", []), list_files(inputs)
        if not (change := _first_file_change(then, inputs)):
            manifest = manifest | {"input": saved["input"]}
        self._refuse_another_run(self._plan, saved, manifest, change)
        kept = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(saved["plan"]["kept"])))
        plan = Plan(**saved["plan"] | {"kept": kept})
        if modified := {number for number, file in enumerate(now) if file != then[number]}:
            self._stamp(plan, inputs, modified)
        return plan

    def _stamp(self, plan: Plan, inputs: list[Input], modified: set[int]) -> None:
        """The work on modified files gets new names, so that it is done again and none is deleted.

        Only a file whose shards are all complete can be shown to have the same bytes.
        """
        files = {it: modified & plan.shares_of(it).keys() for it in range(plan.shards)}
        doubted: set[int] = set()
        for shard in filter(files.__getitem__, files):
            recorded = self._receipt(shard).get("checksum")
            if recorded is None or recorded != plan.checksum_of(shard, inputs):
                doubted |= files[shard]
        for shard, own in files.items():
            if stale := list_files([inputs[it] for it in sorted(own & doubted)]):
                self._stamps[shard] = f"-{_digest(stale)[:16]}"

    def offer_plan(self, manifest: Json, files: list[list[object]], plan: Plan) -> None:
        """Begin a run. Of several that begin at once, the first one's plan stays."""
        kept = base64.b64encode(plan.kept.serialize()).decode()
        fields = dataclasses.asdict(plan) | {"kept": kept}
        saved = manifest | {"version": PLAN_VERSION, "files": files, "plan": fields}
        self._work.mkdir(parents=True, exist_ok=True)
        self._write(self._plan, saved, first_wins=True)

    def _read(self, path: Path) -> Json | None:
        try:
            saved = json.loads(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValueError:
            saved = None
        if not isinstance(saved, dict) or saved.get("format") != FORMAT:
            raise ConfigError(f"{path} {_NOT_OURS}")
        last = PLAN_VERSION if path == self._plan else INDEX_VERSION
        if saved.get("version") not in range(1, last + 1):
            raise ConfigError(
                f"{path} has version {saved.get('version')} of the format, and this tokenlane "
                f"knows up to {last}. Upgrade tokenlane, or give a new folder."
            )
        return saved

    def _refuse_another_run(
        self, path: Path, saved: Json, manifest: Json, file_change: str | None = None
    ) -> None:
        try:
            found = _differences(saved, manifest, file_change)
        except (KeyError, TypeError):
            raise ConfigError(f"{path} {_NOT_OURS}") from None
        if found:
            raise ConfigError(
                f"{self.path} holds another run: {'; '.join(found)}. "
                "Repeat that run's input and settings, or give a new folder."
            )

    def stem(self, shard: int, shards: int) -> Path:
        """A shard's path without its suffix. The names sort as the numbers do."""
        return self.path / f"shard-{shard:0{max(5, len(str(shards - 1)))}}"

    def saves(self, shard: int) -> Path:
        """The folder for a shard's work in progress."""
        return self._work / f"{shard}{self._stamps.get(shard, '')}"

    def _save_path(self, shard: int, start: InputOffset) -> Path:
        return self.saves(shard) / f"{start.file}-{start.position}.save"

    def write_save(self, shard: int, start: InputOffset, save: Save) -> None:
        notes = {"save": json.dumps(save[1:])}
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, save.documents.schema.with_metadata(notes)) as writer:
            writer.write_table(save.documents)
        stream = sink.getvalue()
        with written_whole(self._save_path(shard, start), durable=False) as file:
            file.write(stream)
            file.write(zlib.crc32(stream).to_bytes(4))

    def read_save(self, shard: int, start: InputOffset) -> Save | None:
        """None if there is none, or if it was damaged, as by a power cut."""
        try:
            saved = memoryview(self._save_path(shard, start).read_bytes())
        except FileNotFoundError:
            return None
        stream, checksum = saved[:-4], saved[-4:]
        if not stream or zlib.crc32(stream) != int.from_bytes(checksum):
            return None
        table = pa.ipc.open_stream(pa.py_buffer(stream)).read_all()
        stop, *skipped = json.loads(table.schema.metadata[b"save"])
        return Save(table.replace_schema_metadata(), InputOffset(*stop), *skipped)

    def write_receipt(self, shard: int, receipt: Json, rejected: list[Json]) -> None:
        """Record that a shard is in place, and drop the work that it was made from."""
        listed = self.saves(shard).with_suffix(".bad")
        if rejected or listed.exists():
            with written_whole(listed, self._work) as file:
                file.writelines(map(_encoded, rejected))
        self._write(self.saves(shard).with_suffix(".json"), receipt)
        shutil.rmtree(self.saves(shard), ignore_errors=True)

    def read_receipt(self, shard: int) -> Json | None:
        """None unless the shard is complete. A range with no document has no "shard" entry."""
        receipt = self._receipt(shard)
        is_whole = "shard" not in receipt or self._is_there(receipt["shard"])
        return receipt if receipt and is_whole else None

    def _receipt(self, shard: int) -> Json:
        try:
            return dict(json.loads(self.saves(shard).with_suffix(".json").read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}

    def _is_there(self, shard: Json) -> bool:
        sizes = {shard["file"]: shard["bytes"]}
        if "offsets" in shard:
            sizes[shard["offsets"]] = shard["offsets_bytes"]
        try:
            return all((self.path / name).stat().st_size == size for name, size in sizes.items())
        except FileNotFoundError:
            return False

    def is_finished(self) -> bool:
        return self._index.exists()

    def bad_records(self, shards: int = 0) -> Iterator[Json]:
        """Those that a finished folder lists, or else those of that many complete shards."""
        lists = [self.saves(shard).with_suffix(".bad") for shard in range(shards)]
        for path in lists or [self.path / BAD_RECORDS]:
            with contextlib.suppress(FileNotFoundError, ValueError), path.open("rb") as file:
                yield from map(json.loads, file)

    def write_index(self, index: Json, shards: int) -> None:
        """After the list of bad records, if there are any."""
        lists = [self.saves(shard).with_suffix(".bad") for shard in range(shards)]
        # Another run that has just finished takes the work away.
        with contextlib.suppress(FileNotFoundError):
            if lists := [*filter(Path.exists, lists)]:
                with written_whole(self.path / BAD_RECORDS, self._work) as file:
                    file.writelines(map(Path.read_bytes, lists))
        self._write(self._index, index, first_wins=True)

    def _write(self, path: Path, value: Json, *, first_wins: bool = False) -> None:
        try:
            with written_whole(path, self._work, first_wins=first_wins) as file:
                file.write(_encoded(value, indent=1))
        except FileNotFoundError:
            if not self.is_finished():  # Otherwise another run was first, and has tidied up.
                raise

    def drop_work(self) -> None:
        """Take the mark of an unfinished run away in one step, then delete what it held."""
        if self._work.exists():
            with contextlib.suppress(FileNotFoundError):
                self._work.rename(self.path / f"{_DISCARDED}{uuid.uuid4().hex}")
        for discarded in self.path.glob(f"{_DISCARDED}*"):
            shutil.rmtree(discarded, ignore_errors=True)


def _encoded(value: Json, indent: int | None = None) -> bytes:
    """A file name that is not UTF-8 holds surrogates, which become JSON's escapes."""
    text = json.dumps(value, indent=indent, ensure_ascii=False) + "\n"
    return text.encode(errors="backslashreplace")


def _digest(files: list[list[Any]]) -> str:
    return hashlib.sha256(json.dumps(files).encode()).hexdigest()


def _has_same_bytes(index: Json, manifest: Json, inputs: list[Input]) -> bool:
    """Whether the input of a finished run was only written again, or copied."""
    then, now = index.get("input", {}), manifest["input"]
    if then.get("fingerprint") == now["fingerprint"] or then.get("bytes") != now["bytes"]:
        return False
    checksums = (it.file.checksum(number) for number, it in enumerate(inputs))
    return "checksum" in index and index["checksum"] == f"{sum(checksums):x}"


def list_files(inputs: list[Input]) -> list[list[Any]]:
    return [[file.name, format, file.size, file.version] for file, format in inputs]


def make_manifest(inputs: list[Input], encoder: Encoder) -> Json:
    spec = encoder.spec
    return {
        "format": FORMAT,
        "version": INDEX_VERSION,
        "output_format": spec.format,
        "dtype": encoder.dtype,
        "bos": encoder.prefix[0] if encoder.prefix else None,
        "eos": encoder.eos,
        "tokenizer": {
            "name": spec.tokenizer,
            "sha256": encoder.sha256,
            "mark": encoder.vocabulary_mark,
            "largest_id": encoder.largest_id,
            "prefix": encoder.prefix,
            "suffix": encoder.suffix,
            "library_version": library_version(),
            **({} if spec.engine == "tokenizers" else {"engine": spec.engine}),
        },
        "config_tokens": encoder.config_tokens,
        **({"chat": encoder.chat.recorded()} if encoder.chat else {}),
        "settings": spec.recorded(),
        "input": {
            "first_file": inputs[0].file.path,
            "files": len(inputs),
            "bytes": sum(source.file.size for source in inputs),
            "fingerprint": _digest(list_files(inputs)),
        },
    }


def _differences(saved: Json, asked: Json, file_change: str | None = None) -> list[str]:
    """What would make the two runs' shards differ, in words."""
    if ("chat" in saved) != ("chat" in asked):
        return [f"it was begun {'with' if 'chat' in saved else 'without'} --chat"]
    found = []
    if saved["tokenizer"]["sha256"] != asked["tokenizer"]["sha256"]:
        then, now = (
            f"{each['tokenizer']['name']} (SHA-256 {each['tokenizer']['sha256'][:12]})"
            for each in (saved, asked)
        )
        found.append(f"the tokenizer was {then} and is now {now}")
    before, after = _choices(saved), _choices(asked)
    found += (
        f"{name} was {json.dumps(before[name])} and is now {json.dumps(value)}"
        for name, value in after.items()
        if before[name] != value
    )
    if saved["input"]["fingerprint"] != asked["input"]["fingerprint"]:
        then, now = (
            f"{each['input']['files']:,} file(s) of {each['input']['bytes']:,} bytes from "
            f"{each['input']['first_file']} on"
            for each in (saved, asked)
        )
        found.append(
            file_change
            or (
                f"the input was {then} and is now {now}" if then != now else "an input was modified"
            )
        )
    return found


def settings_of(manifest: Json) -> Json:
    """With those that an earlier release did not record."""
    kind = {"kind": "sft" if "chat" in manifest else "text"}
    return UNRECORDED | kind | dict(manifest.get("settings", {}))


def _choices(manifest: Json) -> Json:
    chat = manifest.get("chat", {})
    return {
        "the chat template's SHA-256": chat.get("template_sha256"),
        "the SHA-256 of the tokenizer as transformers builds it": chat.get("tokenizer_sha256"),
        "the chat template's date": chat.get("date"),
        "what begins a document (--bos)": manifest["tokenizer"]["prefix"],
        "what ends a document (--eos)": manifest["tokenizer"]["suffix"],
        "what tokenizer_config.json adds": manifest.get("config_tokens", {}),
        "--engine": manifest["tokenizer"].get("engine", "tokenizers"),
        "--dtype": manifest["dtype"],
        **{option(name): value for name, value in settings_of(manifest).items()},
    }


def _first_file_change(saved: list[list[Any]], inputs: list[Input]) -> str | None:
    """None if the files are the same ones, though some may be mended."""
    asked = list_files(inputs)
    before, after = ({name for name, *_ in files} for files in (saved, asked))
    for name in sorted(before ^ after):
        return f"the input {name} was {'added' if name in after else 'removed'}"
    if [it[:2] for it in saved] != [it[:2] for it in asked]:
        return "the inputs or their order changed"
    for (name, _, size, version), (file, _) in zip(saved, inputs, strict=True):
        if size and not file.size:
            return f"the input {name} is now empty"
        if isinstance(file, HubFile) and file.version != version:  # By its publisher.
            return f"the input {name} was modified, so give the earlier --revision"
    return None
