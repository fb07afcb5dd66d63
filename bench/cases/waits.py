"""The README's chart of what users wait for. Its rows are comparisons that other cases make."""

from runner import chart
from runner.results import Bench

MEASURED_BY = """pretrained_remote pretrained_mount pretrained vllm_mount vllm checkpoint_save
    checkpoint_restore delta_send""".split()  # noqa: SIM905

# Each row has its label, its comparison and what users would do instead.
GROUPS = {
    "Load a model in transformers": [
        ("From a URL", "from_pretrained, of a URL", "download first"),
        ("From a network mount", "from_pretrained, slow mount", "safetensors"),
        ("From a local disk", "from_pretrained, cold", "safetensors"),
        ("From the page cache", "from_pretrained, cached", "safetensors"),
    ],
    "Load a model in vLLM": [
        ("From a network mount", "vLLM, slow mount, -tp=1", "default loader"),
        ("From a network mount", "vLLM, slow mount, -tp=1, its best setting", "best: {}"),
        ("From a local disk", "vLLM, cold", "default loader"),
        ("From the page cache", "vLLM, cached", "default loader"),
    ],
    "Train": [
        ("Stall for a checkpoint", "The stall of a checkpoint", "torch.save"),
        (
            "Stall for a checkpoint",
            "The stall of a checkpoint, in the background",
            "dcp.async_save",
        ),
        ("Resume from a disk", "A restore in a new process, cold", "torch.load"),
        ("Update a server at 200 MB/s", "An update over a link of 200 MB/s", "send the model"),
    ],
}


def waits_chart(bench: Bench) -> None:
    """It leaves out what this run has not measured."""
    groups = {
        title: [
            chart.Wait(label, found, instead.format(found.rival))
            for label, case, instead in rows
            if (found := bench.comparisons.get(case))
        ]
        for title, rows in GROUPS.items()
    }
    chart.draw_waits(groups, path := bench.folder / "waits.svg")
    print(f"\nThe chart is in {path}")


CASES = (waits_chart,)
