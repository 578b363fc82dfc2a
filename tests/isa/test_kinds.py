import pytest

import mmair
from mmair import MmaKind

FACTS = {
    "Dp4aI8": ("dp4a_i8", "signed char", "int", "", 61, 1, False, "(signed char)(x + 1)"),
    "WmmaI8": ("i8", "signed char", "int", "", 75, 1, True, "(signed char)(x + 1)"),
    "HmmaBf16": (
        *("bf16", "__nv_bfloat16", "float", "cuda_bf16.h"),
        *(80, 2, True, "__float2bfloat16(x + 1)"),
    ),
    "HmmaF16": ("f16", "__half", "float", "cuda_fp16.h", 70, 2, True, "__float2half(x + 1)"),
}


@pytest.mark.parametrize("kind", MmaKind)
def test_facts(kind):
    assert FACTS[kind.name] == (
        kind.tag(),
        kind.operand_ctype(),
        kind.acc_ctype(),
        kind.header(),
        kind.min_arch(),
        kind.operand_bytes(),
        kind.is_tensor_core(),
        kind.host_convert("x + 1"),
    )
    assert MmaKind.parse(kind.name) is MmaKind.parse(str(kind)) is MmaKind.parse(kind) is kind


def test_an_unknown_kind_lists_the_known_ones():
    with pytest.raises(mmair.ParseError, match="dp4a_i8, i8, bf16 or f16"):
        MmaKind.parse("fp8")
