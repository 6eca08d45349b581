"""The life of the keyd that an application starts for itself under `backend = tpm`."""

import ctypes
import os
import signal

import nginx_setup
import pytest
from harness.conformance_keys import public_key_of
from harness.conformance_script import Application
from harness.conformance_tasks import sign_task
from harness.nginx import Nginx, web_site
from harness.product import wait_until
from harness.tls import self_signed
from harness.tpm_site import load

PR_SET_CHILD_SUBREAPER = 36


class Orphans:
    """While this lasts, detached descendants become children of this process."""

    def __enter__(self):
        self._earlier = nginx_setup.children(os.getpid())
        assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
        return self

    def __exit__(self, *_):
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)

    def other_than(self, *processes):
        started = {process.pid for process in processes}
        return nginx_setup.children(os.getpid()) - self._earlier - started


def exit_status(pid):
    flags = os.WEXITED | os.WNOHANG
    return wait_until(lambda: os.waitid(os.P_PID, pid, flags), "the private keyd ends").si_status


@pytest.fixture(scope="module")
def site():
    with web_site("tpm") as made:
        self_signed(made, made.genkey("p256"))
        yield made


@pytest.fixture
def key(site):
    return site.folder / "key.pem"


def test_one_private_keyd_serves_an_application_and_ends_with_it(site, key):
    with Orphans() as orphans:
        with Application(site.config) as application:
            for _ in range(3):
                application.do(load(key))
                sign_task(public_key_of(key)).perform(application)
            [keyd] = orphans.other_than(application.process)
            assert nginx_setup.children(application.process.pid) == set()
        assert exit_status(keyd) == 0


def test_the_private_keyd_of_a_killed_application_ends_and_leaves_no_slot(site, key):
    with Orphans() as orphans:
        with pytest.raises(AssertionError), Application(site.config) as application:
            application.do(load(key))
            sign_task(public_key_of(key)).perform(application)
            keyds = orphans.other_than(application.process)
            application.process.kill()
        assert application.process.returncode == -signal.SIGKILL
        assert [exit_status(keyd) for keyd in keyds] == [0]
    assert site.tpm.loaded() == []


def test_an_application_carries_on_when_its_private_keyd_is_killed(site, key):
    with Orphans() as orphans:
        with Application(site.config) as application:
            application.do(load(key))
            sign_task(public_key_of(key)).perform(application)
            [first] = orphans.other_than(application.process)
            os.kill(first, signal.SIGKILL)
            assert exit_status(first) == signal.SIGKILL

            sign_task(public_key_of(key)).perform(application)
            [second] = orphans.other_than(application.process)
        assert exit_status(second) == 0


def test_no_private_keyd_outlives_nginx_and_its_reloads(site, key):
    with Orphans() as orphans:
        with Nginx(site, key, site.folder / "certificate.pem") as nginx:
            for _ in range(3):
                nginx.reload()
                for _ in range(5):
                    nginx.client().get()
        assert {exit_status(keyd) for keyd in orphans.other_than()} == {0}
