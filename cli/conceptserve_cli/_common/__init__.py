"""What several verbs share: options, input files, and how a failure is reported."""

from ._cases import Case, input_of, number_cell, read_cases, with_groups
from ._failures import FAILED, exit_on_failure
from ._options import (
    Address,
    Bundle,
    BundleName,
    BundleOut,
    Credentials,
    Data,
    Encoding,
    Model,
    ReportOut,
    option,
    optional,
    switch,
    with_credentials,
)
from ._train_settings import assignments, names, read_settings_file, train_config
