"""A fault quotes the line that the user wrote, even if it was never on disk."""

import pickle

import numpy as np
import pytest

import mmair

TEXT = """kernel @stray(%x: gmem<?xs32>) {threads = 32} {
  %thread = gpu.thread_id
  gpu.store %x[%thread], 7  // from ONE
}"""


def test_a_fault_quotes_text_that_was_parsed():
    for word in ("ONE", "ANOTHER"):
        kernel = mmair.compile(mmair.parse(TEXT.replace("ONE", word), "größe.mmair"), "sm_80")
        with pytest.raises(mmair.KernelFault, match=f"(?s)größe.mmair:3:3.*from {word}"):
            pickle.loads(pickle.dumps(kernel))(np.zeros(8, np.int32), device="sim")
