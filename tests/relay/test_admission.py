"""Admission control with no upstream."""

import asyncio
from unittest.mock import Mock

import pytest

from callgate.auth import Authenticator
from callgate.authorization.policies import PolicyResolver
from callgate.calls import Identity
from callgate.config.model import Config
from callgate.errors import ProxyError
from callgate.relay.admission import AdmissionController
from callgate.relay.capacity import Capacity, Slot
from tests.support.key_reload import build_identity_config


def test_admission_enforces_capacity_and_authentication_without_upstream():
    authenticator = Authenticator(Config(identity=build_identity_config("a")))
    admission = AdmissionController(Capacity(1, 1), authenticator, Mock(), PolicyResolver(Mock()))

    def authenticate_key(key):
        return asyncio.run(admission.authenticate_caller({"x-callgate-key": key}, "", Mock(), holds_key=False))

    admission.acquire_slot(Slot(Mock()))
    assert authenticate_key("a") == Identity("ann")
    with pytest.raises(ProxyError, match="is unknown"):
        authenticate_key("b")
    with pytest.raises(ProxyError, match=r"limits\.streams"):
        admission.acquire_slot(Slot(Mock()))
