import pytest
import torch

from latentinv.arrays.tensors import stream
from latentinv.system.threads import each


def test_results_do_not_depend_on_the_threads_which_are_put_back():
    def draw(number, generator):
        return number + torch.rand((), generator=generator).item()

    before, found = torch.get_num_threads(), []
    try:
        for threads in 1, 3:
            torch.set_num_threads(threads)
            found.append(each(draw, range(7), stream(0)))
            with pytest.raises(ZeroDivisionError):
                each(lambda number, _: 1 / number, range(7), stream(0))
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert found[0] == found[1]
    assert len({value % 1 for value in found[0]}) == 7
