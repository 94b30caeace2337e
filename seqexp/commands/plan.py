"""`seqexp plan`: compare batching strategies on some data, without training."""

from pathlib import Path

from seqexp.commands.arguments import config_parser

_PICTURES = (".png", ".svg", ".pdf")


def main(arguments: list[str]) -> int:
    parser = config_parser(
        "plan",
        "Measure and draw how batching strategies lay out the training data. batching= takes one "
        "strategy or several; without it, all five are compared.",
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help=f"the picture: {', '.join(_PICTURES)} (default: outputs/plan-DATASET.png)",
    )
    options = parser.parse_intermixed_args(arguments)
    if options.out and options.out.suffix.lower() not in _PICTURES:
        parser.error(f"--out {options.out} must end in one of {', '.join(_PICTURES)}")

    from seqexp.commands.planning import compare_plans

    print(compare_plans(options.overrides, options.config_dir, options.out))
    return 0
