import sys

from tests.runtime.standin import run

sys.exit(run(*sys.argv[1:]).returncode)
