"""The keys of each INI section: their types, defaults and meanings."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
)

from contour_node.config.ini import Section, split_list, suggest
from contour_node.core.modality import Modality


def ae_title(text: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", text):
        raise ValueError("an AE title has 1 to 16 ASCII characters and no backslash")
    return text


def _host(text: str) -> str:
    if re.fullmatch(r"[\w.-]*[a-z][\w.-]*", text, re.IGNORECASE | re.ASCII):
        return text.lower()
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        raise ValueError("give an IP address or a host name, without a port") from None


def _host_or_network(text: str) -> str:
    return str(ipaddress.ip_network(text)) if "/" in text else _host(text)


def _device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,2})?", text):
        raise ValueError("use auto, cpu or cuda:N, such as cuda:0")
    return text


def _database(text: str) -> str:
    if not re.fullmatch(r"postgres(ql)?://([^/@]*@)?[^/:@]*(:\d+)?/.+", text):
        raise ValueError(
            "write postgresql://USER@HOST/NAME, or remove the line to use SQLite"
        )
    return text


def _filled(text: str) -> str:
    if not text:
        raise ValueError("give a value, or remove the line")
    return text


Lower = BeforeValidator(str.lower)
Several = BeforeValidator(lambda text: split_list(_filled(text.strip(", "))))
AeTitle = Annotated[str, AfterValidator(ae_title)]
Host = Annotated[str, AfterValidator(_host)]
Email = Annotated[str, Field(pattern=r"^[!-~]+@[\w.-]+$")]
Port = Annotated[int, Field(ge=1, le=65535)]
Name = Annotated[str, Lower]
AnyCaseModality = Annotated[Modality, BeforeValidator(str.upper)]
FilePath = Annotated[Path, BeforeValidator(_filled)]


class Keys(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True
    )


class NodeKeys(Keys):
    ae_title: AeTitle = Field(
        "CONTOUR", description="The node's own title, in and out."
    )
    bind: Host = Field(
        "127.0.0.1", description="The address to listen on; 0.0.0.0 for all."
    )
    port: Port = Field(11112, description="The port to listen on.")
    data_dir: FilePath = Field(
        Path("var"), description="Spool, queue, audit log and models."
    )
    database: Annotated[str, AfterValidator(_database)] = Field(
        "",
        description="postgresql://USER@HOST/NAME for several machines; else SQLite.",
        repr=False,
    )
    quiet_seconds: float = Field(
        20,
        ge=0,
        le=3600,
        description="How long after its last image a series counts as complete.",
    )
    idle_seconds: float = Field(
        300,
        gt=0,
        le=86400,
        description="An association that is silent this long is aborted.",
    )
    device: Annotated[str, Lower, AfterValidator(_device)] = Field(
        "auto", description="auto, cpu or cuda:N."
    )
    templates: Annotated[tuple[Path, ...], Several] = Field(
        (), description="Further INI files with [template:NAME] sections."
    )
    accept_lossy: bool = Field(
        False, description="Contour images marked as lossy compressed."
    )
    min_free_gb: float = Field(
        2, ge=0, description="With less free disk, images are refused."
    )
    give_up_hours: float = Field(
        72, gt=0, description="How long a delivery is retried before its job fails."
    )
    keep_days: float = Field(
        7,
        ge=0,
        description="How long the images of a delivered, ignored or cancelled series stay.",
    )
    feedback_ae: AeTitle | None = Field(
        None,
        description="The title to which planning systems send approved structure sets.",
    )
    constancy_hours: float = Field(
        24, ge=0, description="Between constancy tests; 0 for none."
    )
    audit_file_mb: float = Field(
        100, gt=0, description="At this size, audit.log is rotated."
    )
    tls: bool = Field(
        False, description="Listen with TLS only, and demand a client certificate."
    )
    tls_certificate: FilePath | None = Field(
        None, description="The node's certificate, as PEM."
    )
    tls_key: FilePath | None = Field(
        None, description="Its private key, without a passphrase."
    )
    tls_ca: FilePath | None = Field(
        None, description="The authorities that peers must be signed by."
    )


class SourceKeys(Keys):
    ae_title: AeTitle = Field(description="The title that it calls with.")
    host: Annotated[
        tuple[Annotated[str, AfterValidator(_host_or_network)], ...], Several
    ] = Field(
        description="Addresses, host names or networks (10.1.2.0/24) that it calls from."
    )
    query_port: Port | None = Field(
        None,
        description="Where it answers C-FIND, to confirm the number of images in a series.",
    )


class PeerKeys(Keys):
    ae_title: AeTitle = Field(description="Its title.")
    host: Host = Field(description="Its address or host name.")
    port: Port = Field(description="Its port.")
    tls: bool = Field(
        False, description="Connect with TLS; its certificate must name `host`."
    )

    @property
    def address(self) -> str:
        return f"{self.ae_title}@{self.host}:{self.port}"


class DestinationKeys(PeerKeys):
    holes: Annotated[Literal["keyhole", "nested", "xor"], Lower] = Field(
        "keyhole", description="How holes are written: keyhole, nested or xor."
    )
    codes: Annotated[Literal["fma", "sct", "none"], Lower] = Field(
        "fma", description="The scheme of structure codes: fma, sct or none."
    )
    forward_images: bool = Field(False, description="Send the unchanged images first.")
    seg: bool = Field(False, description="Send a DICOM SEG beside the RTSTRUCT.")
    non_axial: Annotated[Literal["mr", "send", "hold"], Lower] = Field(
        "mr",
        description="Contours off the axial plane: send, hold, or mr to send only for MR.",
    )


class RouteKeys(Keys):
    called_ae: Annotated[tuple[AeTitle, ...], Several] = Field(
        (),
        description="Titles that the sender called; any that the node accepts if left out.",
    )
    calling_ae: Annotated[tuple[AeTitle, ...], Several] = Field(
        (), description="Titles of the sender; any if left out."
    )
    modality: Annotated[tuple[AnyCaseModality, ...], Several] = Field(
        (), description="CT, MR or both; both if left out."
    )
    reformats: bool = Field(False, description="Also take CT reformats.")
    template: Name = Field(description="What to contour.")
    destinations: Annotated[tuple[Name, ...], Several] = Field(
        description="Where to send it."
    )
    priority: int = Field(
        0, ge=-100, le=100, description="Jobs with a higher one run first."
    )


class TemplateKeys(Keys):
    modality: AnyCaseModality | None = Field(
        None, description="CT or MR; both if left out."
    )
    extends: Annotated[tuple[Name, ...], Several] = Field(
        (), description="Templates whose structures come first."
    )


class AlertKeys(Keys):
    email_to: Annotated[tuple[Email, ...], Several] = Field(
        (), description="Who gets the alerts."
    )
    email_from: Email | None = Field(
        None, description="The sender; else the first recipient."
    )
    smtp_host: Host = Field("localhost", description="A relay that needs no login.")
    smtp_port: Port = Field(25, description="Its port.")
    smtp_starttls: bool = Field(False, description="Encrypt the way to it.")
    webhook: Annotated[str, Field(pattern=r"^https?://[!-~]+$")] = Field(
        "", description='A URL to which {"text": ...} is posted.', repr=False
    )
    patience_minutes: float = Field(
        5,
        ge=0,
        description="How long a destination or a role may be away before an alert.",
    )
    stuck_minutes: float = Field(
        60,
        gt=0,
        description="How long one job may run, or one series arrive, before an alert.",
    )


class ConsoleKeys(Keys):
    bind: Host = Field("127.0.0.1", description="The address to serve on.")
    port: Port = Field(8080, description="The port to serve on.")
    https_proxy: bool = Field(
        False, description="It is reached only through an HTTPS proxy."
    )


SomeKeys = TypeVar("SomeKeys", bound=Keys)


def read_keys(section: Section, kind: type[SomeKeys]) -> SomeKeys | None:
    """None after a mistake, which is then on the section's list."""
    given = section.plain()
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        unknown = {
            key: suggest(key, kind.model_fields)
            for key in given
            if key not in kind.model_fields
        }
        for each in error.errors():
            key = str(each["loc"][0])
            if key in unknown:
                section.complain(key, f"unknown key; {unknown[key]}")
            elif each["type"] != "missing":
                section.complain(
                    key, f"{_shown(key, each['input'])} will not do: {_advice(each)}."
                )
            elif (
                f"did you mean {key}?" not in unknown.values()
            ):  # one slip, one message
                meaning = kind.model_fields[key].description
                section.complain(key, f"missing; add `{key} = ...`. {meaning}")
        return None


def _advice(error: Any) -> str:
    if error["type"] == "string_pattern_mismatch":
        return "write it in full, like https://host/path or name@host"
    if error["type"] == "bool_parsing":
        return "use yes or no"
    return (
        str(error["msg"])
        .removeprefix("Value error, ")
        .replace("Input should be", "it must be")
    )


def _shown(key: str, value: object) -> str:
    return (
        "this" if key in ("database", "webhook") else repr(value)
    )  # these may hold secrets
