"""Calling another DICOM node."""

import re
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset
from pydicom.filereader import read_file_meta_info
from pydicom.misc import is_dicom
from pydicom.uid import (
    UID,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    RTStructureSetStorage,
)
from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.status import code_to_category

from contour_node.config.sections import PeerKeys
from contour_node.config.settings import Settings
from contour_node.dicom.instance import Instance, filed_text
from contour_node.errors import ContourNodeError
from contour_node.network.dimse.connection import tune_connection
from contour_node.network.dimse.transport import REPLY_SECONDS, make_entity, tls_context
from contour_node.workflow.answers import Answer, Verdict

_PLAIN_SYNTAXES = (ImplicitVRLittleEndian, ExplicitVRLittleEndian)
_DUPLICATE = 0x0111
# C-STORE has no status of its own for a duplicate, so a peer may use any and explain in words.
_SAYS_DUPLICATE = re.compile(
    r"duplicate|already (exists|stored|present)", re.IGNORECASE
)
# Out of resources, processing failure and resource limitation may pass (PS3.4 B.2.3, PS3.7 C.5).
_PASSING_STATUSES = {*range(0xA700, 0xA800), 0x0110, 0x0213}


class PeerError(ContourNodeError):
    def __init__(self, what_it_did: str) -> None:
        super().__init__(f"the peer {what_it_did}")


@dataclass(frozen=True)
class Caller:
    ae_title: str
    settings: Settings | None = None  # for its certificate

    @classmethod
    def of(cls, settings: Settings) -> "Caller":
        return cls(settings.node.ae_title, settings)

    def tls(self) -> ssl.SSLContext:
        assert self.settings is not None
        return tls_context(self.settings, ssl.PROTOCOL_TLS_CLIENT)


def own_address(settings: Settings, called_ae: str) -> PeerKeys:
    node = settings.node
    host = "127.0.0.1" if node.bind in ("0.0.0.0", "::") else node.bind
    return PeerKeys(ae_title=called_ae, host=host, port=node.port, tls=node.tls)


@contextmanager
def associate(
    caller: Caller,
    peer: PeerKeys,
    contexts: list[PresentationContext],
    patience_seconds: float = REPLY_SECONDS,
) -> Iterator[Association]:
    try:
        association = make_entity(caller.ae_title, patience_seconds).associate(
            peer.host,
            peer.port,
            contexts,
            peer.ae_title,
            tls_args=(caller.tls(), peer.host) if peer.tls else None,
            evt_handlers=[(evt.EVT_CONN_OPEN, tune_connection)],
        )
    except OSError as error:
        raise PeerError(f"cannot be reached ({error.strerror})") from error
    if association.is_rejected:
        raise PeerError(
            f"rejected the association ({_why_rejected(association, caller, peer)})"
        )
    if not association.is_established:
        took_nothing = association.rejected_contexts
        unreached = (
            "cannot be reached, or a certificate was refused"
            if peer.tls
            else "cannot be reached"
        )
        raise PeerError("accepts none of these objects" if took_nothing else unreached)
    try:
        yield association
    except BaseException:
        association.abort()  # a release would tell the peer that all has been sent
        raise
    association.release()


def echo(caller: Caller, peer: PeerKeys) -> None:
    with associate(caller, peer, [build_context(Verification)]) as association:
        if association.send_c_echo().get("Status") != 0:
            raise PeerError("did not answer C-ECHO with success")


def push(caller: Caller, peer: PeerKeys, paths: Sequence[Path]) -> None:
    with associate(caller, peer, storage_contexts(paths)) as association:
        for path in paths:
            store(association, path)


def storage_contexts(paths: Sequence[Path]) -> list[PresentationContext]:
    """One context for each syntax, or the peer's preference would decide how a file is sent."""
    pairs = {
        (sop_class, syntax): None
        for sop_class, own in map(_kind_of, paths)
        for syntax in (own, *_PLAIN_SYNTAXES)
    }
    return [build_context(sop_class, syntax) for sop_class, syntax in pairs]


def store(association: Association, path: Path) -> None:
    """Raises PeerError unless the peer has stored the file."""
    answer = offer(association, path)
    if answer.verdict not in (Verdict.STORED, Verdict.WARNED):
        raise PeerError(f"refused an object, {answer.text}")


def offer(association: Association, path: Path) -> Answer:
    """The file goes byte for byte, unless the peer lacks its syntax."""
    sop_class, own = _kind_of(path)
    accepted = [
        context.transfer_syntax[0]
        for context in association.accepted_contexts
        if context.abstract_syntax == sop_class
    ]
    try:
        reply = association.send_c_store(
            path if own in accepted and is_dicom(path) else _uncompressed(path)
        )
    except ValueError:
        # A destination that takes no RTSTRUCT is set up wrongly, and someone will mend that.
        verdict = (
            Verdict.LATER if sop_class == RTStructureSetStorage else Verdict.REFUSED
        )
        return Answer(verdict, f"as it does not accept {sop_class.name} in {own.name}")
    except RuntimeError as error:
        raise PeerError("ended the association") from error
    if "Status" not in reply:
        raise PeerError("did not confirm what was sent")
    comment = filed_text(reply, "ErrorComment", 200)
    text = f"status 0x{reply.Status:04X}" + (f" ({comment})" if comment else "")
    return Answer(_verdict_on(reply.Status, comment), text)


def _verdict_on(status: int, comment: str) -> Verdict:
    category = code_to_category(status)
    if category == "Success":
        return Verdict.STORED
    if category == "Warning":
        return Verdict.WARNED
    if status == _DUPLICATE or _SAYS_DUPLICATE.search(comment):
        return Verdict.DUPLICATE
    return Verdict.LATER if status in _PASSING_STATUSES else Verdict.REFUSED


def _why_rejected(association: Association, caller: Caller, peer: PeerKeys) -> str:
    rejection = association.acceptor.primitive
    assert rejection is not None
    advice = {
        "Calling AE title not recognised": f": check that it knows {caller.ae_title}",
        "Called AE title not recognised": f": check that its title is {peer.ae_title}",
    }
    return rejection.reason_str + advice.get(rejection.reason_str, "")


def _kind_of(path: Path) -> tuple[UID, UID]:
    if not is_dicom(path):
        return Instance.read(path).header.SOPClassUID, ImplicitVRLittleEndian
    meta = read_file_meta_info(path)
    return meta.MediaStorageSOPClassUID, meta.TransferSyntaxUID


def _uncompressed(path: Path) -> Dataset:
    dataset = Instance.read(path).header
    if dataset.file_meta.TransferSyntaxUID.is_compressed:
        dataset.decompress(generate_instance_uid=False)
    return dataset
