"""What several verbs share: options, input files, and how a failure is reported."""

from ._cases import Case, read_cases
from ._connection import ApiKeyFile, Tls, TlsCa, TlsCert, TlsKey, credentials
from ._failures import FAILED, exit_on_failure
from ._table_options import Encoding
from ._train_settings import assignments, names, read_settings_file, train_config
