"""Who may connect, and what they may send."""

import ipaddress
import socket
from collections.abc import Iterable

from pydicom.uid import UID, DeflatedExplicitVRLittleEndian
from pynetdicom import build_context, register_uid
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import StorageServiceClass, VerificationServiceClass
from pynetdicom.sop_class import uid_to_service_class

from contour_node.config.settings import Settings
from contour_node.dicom.syntaxes import MODALITY_OF_CLASS, decodable_syntaxes
from contour_node.workflow.transfers import Peer

# The result, source and reason of an A-ASSOCIATE-RJ.
Rejection = tuple[int, int, int]
CALLING_NOT_RECOGNISED = 1, 1, 3
CALLED_NOT_RECOGNISED = 1, 1, 7
TOO_BUSY = 2, 3, 2

# Scanners put these private objects into a study, and may give up if they are refused.
_PRIVATE_CLASSES = {
    "SiemensCsaNonImage": "1.3.12.2.1107.5.9.1",
    "PhilipsMrSpectrum": "1.3.46.670589.11.0.0.12.1",
    "PhilipsMrSeriesData": "1.3.46.670589.11.0.0.12.2",
    "PhilipsMrExamcard": "1.3.46.670589.11.0.0.12.4",
}
for _keyword, _uid in _PRIVATE_CLASSES.items():
    register_uid(_uid, _keyword, StorageServiceClass)


def objection(
    settings: Settings, peer: Peer, source: str | None
) -> tuple[Rejection, str] | None:
    """The DICOM rejection code and our reason; None to let the peer in.

    A node without sources is bound to loopback, and takes any caller on its own machine.
    """
    if settings.sources and source is None:
        titles = {each.ae_title.upper() for each in settings.sources.values()}
        if peer.calling_ae.upper() not in titles:
            return CALLING_NOT_RECOGNISED, "No source has this calling AE title."
        return (
            CALLING_NOT_RECOGNISED,
            "The source with this AE title is at another host.",
        )
    if peer.called_ae not in settings.called_titles:
        return (
            CALLED_NOT_RECOGNISED,
            "Neither the node nor a route has this called AE title.",
        )
    return None


def source_for(settings: Settings, calling_ae: str, host: str) -> str | None:
    """The name of the first source with this title and host."""
    for name, source in settings.sources.items():
        has_title = source.ae_title.upper() == calling_ae.upper()
        if has_title and any(_is_at(host, allowed) for allowed in source.host):
            return name
    return None


def local_title(settings: Settings) -> str:
    """A title under which this machine may call the node."""
    for source in settings.sources.values():
        if settings.node.bind in source.host or source_for(
            settings, source.ae_title, "127.0.0.1"
        ):
            return source.ae_title
    return settings.node.ae_title


def offers_images(proposed: Iterable[PresentationContext]) -> bool:
    return any(context.abstract_syntax in MODALITY_OF_CLASS for context in proposed)


def offers_undecodable_images(proposed: Iterable[PresentationContext]) -> bool:
    """Whether it proposes images, and none in a syntax that will be accepted."""
    syntaxes = {
        syntax
        for context in proposed
        if context.abstract_syntax in MODALITY_OF_CLASS
        for syntax in context.transfer_syntax
    }
    return bool(syntaxes) and syntaxes.isdisjoint(decodable_syntaxes())


def contexts_for(proposed: Iterable[PresentationContext]) -> list[PresentationContext]:
    """Images only in syntaxes that we can decode; other objects in any, as they are discarded."""
    syntaxes: dict[UID, list[UID]] = {}
    decodable = decodable_syntaxes()
    for context in proposed:
        sop_class = context.abstract_syntax or UID("")
        if sop_class in MODALITY_OF_CLASS:
            syntaxes[sop_class] = decodable
        elif issubclass(
            uid_to_service_class(sop_class),
            (StorageServiceClass, VerificationServiceClass),
        ):
            syntaxes.setdefault(sop_class, []).extend(
                syntax
                for syntax in context.transfer_syntax
                if syntax.is_transfer_syntax
                and syntax != DeflatedExplicitVRLittleEndian
            )
    return [
        build_context(sop_class, list(own))
        for sop_class, own in syntaxes.items()
        if own
    ]


def _is_at(host: str, allowed: str) -> bool:
    address = ipaddress.ip_address(host.removeprefix("::ffff:"))
    if "/" in allowed:
        return address in ipaddress.ip_network(allowed)
    try:
        return any(
            str(address) == found[4][0] for found in socket.getaddrinfo(allowed, None)
        )
    except OSError:
        return False
