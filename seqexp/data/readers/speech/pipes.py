"""The commands that Kaldi and lhotse put in place of a file. They are parsed, and never run."""

import getopt
import re
import shlex
from pathlib import PurePosixPath

from seqexp.data.io.audio import Span
from seqexp.data.readers.speech.supervision import AudioPaths, Source, seconds, span_of
from seqexp.errors import SeqexpError

_FLAC_SWITCHES = ["decode", "stdout", "silent", "totally-silent", "force"]
_FLAC_POINT = re.compile(r"(\+?)(?:(\d+)|(\d+):(\d+(?:\.\d*)?))")
"""A sample or `minutes:seconds`, perhaps counted from where reading starts."""


def source_of_command(command: str, paths: AudioPaths, place: str) -> Source:
    """What a plain call of `flac` or `sph2pipe` would read."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        program, *words = lexer
        parse = {"flac": _flac, "sph2pipe": _sph2pipe}[PurePosixPath(program).name]
        # A pipe or a redirection leaves more than one word that is no option.
        name, spans, channels = parse(words, place)
    except SeqexpError:
        raise
    except (ValueError, KeyError, getopt.GetoptError) as error:
        raise SeqexpError(
            f"{place}: seqexp runs no commands, and `{command.strip()[:200]}` is not a plain call "
            "of flac or sph2pipe on one file. Write its output to a WAV or FLAC file and list "
            "that, or leave this set out with dataset.train_sets, valid_sets or test_sets."
        ) from error
    return Source(paths.find(name, place), spans, channels, or_mono=bool(channels))


def _sph2pipe(words: list[str], place: str) -> tuple[str, tuple[Span, ...], tuple[int, ...]]:
    """`-c` counts channels from 1, and `-t` and `-s` give a range in seconds and in samples."""
    pairs, (name,) = getopt.gnu_getopt(words, "f:puac:t:s:")
    options, spans = dict(pairs), []
    for option in options.keys() & {"-t", "-s"}:
        start, end = (seconds(edge, place) if edge else None for edge in options[option].split(":"))
        spans.append(span_of(start or 0, end, place, in_samples=option == "-s"))
    if len(spans) > 1:
        raise ValueError("There are two ranges.")
    return name, tuple(spans), {None: (), "1": (0,), "2": (1,)}[options.get("-c")]


def _flac(words: list[str], place: str) -> tuple[str, tuple[Span, ...], tuple[int, ...]]:
    pairs, (name,) = getopt.gnu_getopt(words, "cdsf", [*_FLAC_SWITCHES, "skip=", "until="])
    options = dict(pairs)
    if not options.keys() & {"-d", "--decode"}:
        raise ValueError("It encodes.")
    spans = []
    for option in ("--until", "--skip"):
        if option not in options:
            continue
        if (point := _FLAC_POINT.fullmatch(options[option])) is None:
            raise ValueError("It counts from the end, or is no time.")
        in_samples = point[2] is not None
        at = float(point[2]) if in_samples else 60 * float(point[3]) + float(point[4])
        start, end = (at, None) if option == "--skip" else (0, at)
        # A span counts from the one before it, so an end that counts from the start comes last.
        last = option == "--until" and bool(point[1])
        spans.append((last, span_of(start, end, place, in_samples)))
    return name, tuple(span for _, span in sorted(spans, key=lambda pair: pair[0])), ()
