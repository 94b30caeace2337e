"""Small files that claim or unpack to more than memory holds, and each limit's message."""

import io
import json
import pickle
import re
import struct
import subprocess
import sys
import zipfile
import zlib

import h5py
import numpy as np
import pytest

from seqexp.data import limits
from tests import harness
from tests.data.formats import FORMATS, LENGTHS, encoded, save

READ_ALL = """
import json, resource, sys
from pathlib import Path
from tests.data.formats import FORMATS, encoded
from seqexp import SeqexpError

in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + (800 << 20),) * 2)
for name, root in json.load(sys.stdin):
    try:
        encoded(FORMATS[name].reader, Path(root))
        print("accepted")
    except SeqexpError as error:
        print(error)
"""
CLAIM = r"claims [\d,]+ bytes .* limit is 1 GiB or 500 times"
RATE = "sample rate .* limits are 1,000 and 768,000"
MAGNITUDE = r"limit of ±1e\+30"
HUGE = "9" * 400


def swap(old, new):
    def change(path):
        assert old in path.read_bytes()
        path.write_bytes(path.read_bytes().replace(old, new, 1))

    return change


def text(content):
    return lambda path: save(path, content)


def npy_header(*shape, dtype="<f8"):
    header = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue()


def zeros_npz(path):
    """2 GiB in 2 MB. Compressing one MiB and repeating it saves the time."""
    packer = zlib.compressobj(wbits=-15)
    head, mebibyte = (
        packer.compress(part) + packer.flush(zlib.Z_FULL_FLUSH)
        for part in (npy_header(2048, 1024, 128), bytes(1 << 20))
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("values.npy", head + 2048 * mebibyte + packer.flush())
        member = archive.getinfo("values.npy")
        member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, 128 + (2048 << 20)


def hdf5(name, *shape, **settings):
    def change(path):
        with h5py.File(path, "a") as file:
            del file[name]
            file.create_dataset(name, shape, "f4", **{"chunks": True, **settings})

    return change


def flac_frames(path):
    data = bytearray(path.read_bytes())
    data[21:26] = bytes([data[21] | 15]) + b"\xff" * 4
    path.write_bytes(data)


def constant_parquet(path):
    """The footer counts 2**40 rows, in place of the 9 that there are."""
    data = path.read_bytes()
    (size,) = struct.unpack("<I", data[-8:-4])
    footer = data[-8 - size : -8].replace(b"\x16\x12\x19", b"\x16\x80\x80\x80\x80\x80\x40\x19", 1)
    path.write_bytes(data[: -8 - size] + footer + struct.pack("<I", len(footer)) + b"PAR1")


def endless_line(path):
    with path.open("wb") as file:
        file.truncate(1 << 32)


def raw(content):
    return lambda path: path.write_bytes(content)


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
CASES = [
    ("text", endless_line, "line 1 is longer than the limit of 250,000,000 characters"),
    ("table-csv", text("id,time" + "," * 1_000_000), "1,000,002 cells, and the limit is 1,000,000"),
    ("table-csv", swap(b"0.125", b"1e300"), f"row 2: '1e300' .*{MAGNITUDE}"),
    ("table-jsonl", text('{"x":' + "[" * 100_000), "nested beyond the limit"),
    ("table-parquet", constant_parquet, CLAIM),
    ("easytpp-json", text("[" * 100_000), "nested beyond the limit"),
    ("easytpp-json", text(f'{{"time_since_start": [{HUGE}]}}'), MAGNITUDE),
    ("times", text("-1e308 1e308"), MAGNITUDE),
    ("iam", text(f'<!DOCTYPE a [<!ENTITY e0 "x">{LAUGHS}]><a>&e10;</a>'), "the limit is none"),
    ("iam", swap(b'x="1"', b'x="1e200"'), MAGNITUDE),
    ("wav", swap(struct.pack("<I", 8000), struct.pack("<I", 2_000_000_000)), RATE),
    ("wav", swap(struct.pack("<I", 8000), struct.pack("<I", 1)), RATE),
    ("wav", swap(b"data" + struct.pack("<I", 1602), b"data\0\0\0\x70"), "cut off after 801"),
    ("flac", flac_frames, CLAIM),
    ("sphere", swap(b"sample_count -i 801", b"sample_count -i 801000000000"), CLAIM),
    ("sphere", swap(b"sample_rate -i 8000", b"sample_rate -i 0002"), RATE),
    ("npy", raw(npy_header(10**12, 2)), CLAIM),
    ("npy", raw(npy_header(1, 10**6 + 1, dtype="|b1") + bytes(10**6 + 1)), "1,000,001 features"),
    ("npy", raw(npy_header(125_000_000)), "does not fit in memory"),
    ("npz", zeros_npz, CLAIM),
    ("npz", lambda path: np.savez(path, values=np.zeros((10**12, 0, 1))), CLAIM),
    ("npz", lambda path: np.savez(path, values=[1], lengths=[2**63]), "limit is 250,000,000"),
    ("hdf5", hdf5("values", 9, 10**12), CLAIM),
    ("hdf5", hdf5("values", 9, 2, maxshape=(None, 2), chunks=(2**28, 2)), CLAIM),
    ("pen-hdf5", hdf5("pt_seq", 10**12, 3), CLAIM),
    ("pickle-5", raw(b"\x80\x05\x96" + struct.pack("<Q", 1 << 33)), "limit is the 0 that"),
    ("pickle-5", raw(b"cbuiltins\nbytearray\n(I8000000000\ntR."), "limit is what it holds"),
    ("pickle-5", raw(b"\x80\x05}r\xff\xff\xff\x7f."), "must hold a dict"),
    ("pickle-5", raw(pickle.dumps({"u0": [[int(HUGE)]]})), MAGNITUDE),
]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces a cap on memory.")
def test_each_limit_is_named_under_a_memory_cap(tmp_path):
    roots = [tmp_path / str(number) for number in range(len(CASES))]
    paths = []
    for root, (name, change, _) in zip(roots, CASES, strict=True):
        root.mkdir()
        paths.append(FORMATS[name].write(root, LENGTHS))
        change(paths[-1])
    settings = {"ARROW_DEFAULT_MEMORY_POOL": "system", "PYTHONUTF8": "1"}
    done = subprocess.run(
        [sys.executable, "-c", READ_ALL],
        input=json.dumps([(case[0], str(root)) for case, root in zip(CASES, roots, strict=True)]),
        env=harness.subprocess_environment() | settings,
        capture_output=True,
        encoding="utf-8",
    )
    paths[0].unlink()
    assert done.returncode == 0, done.stderr
    told = zip(done.stdout.splitlines(), paths, CASES, strict=True)
    assert not [m for m, path, case in told if not (path.name in m and re.search(case[2], m))]


@pytest.mark.parametrize(
    ("name", "change", "field"),
    [
        (
            "rmtpp",
            lambda p: save(p.with_name("event-1-train.txt"), f"1 1 1\n1 1\n1 1 1 {HUGE}"),
            "tokens/mark",
        ),
        (
            "npz",
            lambda p: np.savez(p, values=np.ones((2, 1, 1)), labels=[2**60, 2**60 + 1]),
            "sequences/label",
        ),
        ("documents-csv", text(f"text,label\nA,{2**60}\nB,{2**60 + 1}\n"), "sequences/label"),
    ],
)
def test_a_huge_mark_or_class_is_only_a_name(name, change, field, tmp_path):
    change(FORMATS[name].write(tmp_path, LENGTHS))
    ids = np.concatenate([example[field] for example in encoded(FORMATS[name].reader, tmp_path)[0]])
    assert len(set(ids.tolist())) == ids.max() + 1 == (3 if name == "rmtpp" else 2)


def test_the_manual_gives_the_limits():
    page = (harness.REPOSITORY / "docs" / "limits.md").read_text(encoding="utf-8")
    counts = limits.LINE, limits.TOKENS, limits.FEATURES, limits.EXPANSION, limits.SAMPLE_RATES[-1]
    for figure in (
        *map("{:,}".format, counts),
        f"{limits.UNPACKED_BYTES >> 30} GiB",
        f"±{limits.MAGNITUDE}",
    ):
        assert f" {figure}" in page
