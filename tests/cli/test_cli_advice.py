"""Each interface puts the way out of a refusal in its own verbs and flags."""

import re

import pytest

import brood.cli.client
import brood.errors
import brood.tools.session
from brood_protocol.errors import ADVICE
from brood_protocol.methods import METHODS


@pytest.mark.parametrize("interface", [brood.cli.client, brood.errors, brood.tools.session])
def test_each_interface_words_every_code_without_naming_the_protocols_methods(interface):
    dotted = "|".join(re.escape(name) for name in METHODS if "." in name)

    assert interface.ADVICE.keys() == ADVICE.keys()
    assert [words for words in interface.ADVICE.values() if re.search(dotted, words)] == []
