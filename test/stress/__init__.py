"""A concurrent workload whose results are known, for the fault test and the soak.

workload.py has the queries and the clients, model.py the results that they must lead to, and
faults.py the ways to disturb them. soak.py runs them undisturbed.
"""

import pytest

pytest.register_assert_rewrite("stress.faults", "stress.workload")
