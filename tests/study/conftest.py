import pytest

from study.support import find_mpi


@pytest.fixture(params=["mpich", pytest.param("openmpi", marks=pytest.mark.slow)])
def mpi(request):
    return find_mpi(request.param)


@pytest.fixture
def mpich():
    return find_mpi("mpich")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
