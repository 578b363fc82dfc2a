"""CPU tensors, and kernels inside `torch.compile`."""

import pytest

from mmair.errors import ArgumentError
from mmair.isa.elements import Element
from mmair.runtime import TensorMap
from mmair.runtime.transfer import download, empty
from tests.runtime.programs import add, poke, tma_arguments, tma_gemm

torch = pytest.importorskip("torch")


def compiled(function, **options):
    """With functionalization, which is what would lose an undeclared write, but no C++ build."""
    return torch.compile(function, backend="aot_eager", fullgraph=True, **options)


@pytest.mark.parametrize(
    ("element", "dtype"),
    [
        (Element.bf16, torch.bfloat16),
        (Element.e4m3, torch.float8_e4m3fn),
        (Element.f32, torch.float32),
    ],
)
def test_cpu_tensors_are_host_arrays(element, dtype):
    x = torch.arange(12.0).reshape(3, 4).to(dtype).requires_grad_().T
    out = empty(x, (4, 3), element)
    add(element)(x, out, 0)
    assert out.dtype == dtype
    assert out.float().tolist() == x.float().tolist() == download(x).astype(float).tolist()


@pytest.mark.parametrize("tensor", [torch.eye(2).to_sparse(), torch.empty(2, 2, device="meta")])
def test_tensors_with_no_plain_memory(tensor):
    with pytest.raises(ArgumentError, match="'x' must be a dense CPU or CUDA tensor"):
        add(Element.f32)(tensor, tensor, 0)


def test_a_kernel_is_one_op_of_a_graph_with_dynamic_shapes():
    @compiled
    def twice_plus(kernel, x):
        out = torch.empty_like(x)
        kernel(x * 2, out, x.shape[0], grid=((x.shape[1] + 31) // 32, x.shape[0]), device="sim")
        return out + 1

    kernels = add(), add(x_axis=0)
    for kernel, shape in zip(kernels * 2, [(2, 3), (4, 50), (5, 70), (6, 7)]):
        x = torch.randint(100, shape, dtype=torch.int32)
        assert torch.equal(twice_plus(kernel, x), 2 * x + shape[0] + 1)


def test_foreign_kernels_may_write_any_tensor():
    kernel = poke()

    @compiled
    def run(a):
        b = a + 10
        kernel(a, 4, 99, b, 0, 8)
        return b

    a = torch.arange(3, dtype=torch.int32)
    assert (run(a).tolist(), a.tolist()) == ([12, 11, 12], [0, 99, 2])


def test_tensor_maps_and_null_pointers_are_traced():
    kernel = tma_gemm()

    @compiled
    def product(a, bt):
        _, *rest = tma_arguments(a, bt, c := a.new_empty(64, 128))
        kernel(TensorMap(a, (64, 64), 128), *rest, device="sim")
        return c

    a, bt = torch.randint(-2, 3, (64, 64)).half(), torch.randint(-2, 3, (128, 64)).half()
    assert torch.equal(product(a, bt).float(), a.float() @ bt.float().T)


def test_a_lazily_negated_tensor_is_refused():
    negated = torch.full((3, 4), 1j).conj().imag
    with pytest.raises(ArgumentError, match="resolve_neg"):
        download(negated)
