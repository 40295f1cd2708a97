"""The type and range of every setting. Defaults live in `conf/`.

Those here are for users' own config files that were written before a setting existed.

This module imports no torch, so that a mistake is reported at once.
"""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from latentinv.app.baseline_settings import external_sections


def _existing(path: str) -> str:
    if not Path(path).expanduser().is_file():
        raise ValueError("there is no such file")
    return path


def _present(path: str) -> str:
    if not Path(path).expanduser().exists():
        raise ValueError("there is no such file or folder")
    return path


Count = Annotated[int, Field(gt=0)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
File = Annotated[str, AfterValidator(_existing)]
Place = Annotated[str, AfterValidator(_present)]
# Hydra reads a column's number as an integer.
Key = Annotated[str, Field(coerce_numbers_to_str=True, strict=False)] | None
End = Literal["first", "last"] | None
Order = Literal["C", "F"] | None
Rule = Literal["validation", "morozov"] | Positive
Range = Annotated[list[float], Field(min_length=2, max_length=2)]
Widths = Annotated[list[Count], Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Choice(Section):
    """A section that names a class or function in `_target_`, and gives its arguments."""

    target: str = Field(alias="_target_")
    known: ClassVar[dict[str, type["Choice"]]] = {}

    def __init_subclass__(cls, targets: str = "", **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.known |= {f"latentinv.{target}": cls for target in targets.split()}

    @property
    def arguments(self) -> dict[str, Any]:
        return self.model_dump(exclude={"target"})


class AnyChoice(Choice):
    """A choice with any arguments. A user's own are checked against its signature when built."""

    model_config = ConfigDict(extra="allow")


class DataSet(Choice):
    """With `spatial_dims=3`, the job's images are volumes, whatever the examples are."""

    spatial_dims: Literal[2, 3] = Field(2, exclude=True)


class Filaments(DataSet, targets="data.Filaments"):
    size: Count
    depth: Count
    count: Count
    value_range: Range
    spatial_dims: Literal[3] = Field(3, exclude=True)


class Generated(DataSet, targets="data.Phantoms data.Discs"):
    size: Count
    count: Count | None


class Idx(DataSet, targets="data.MNIST data.FashionMNIST"):
    root: str
    url: str | None


class Files(Choice, targets="data.Files"):
    path: Place
    test_path: Place | None
    test_key: Key = None
    key: Key
    batch_axis: Literal["first", "last", "none"] | None
    value_range: Literal["auto"] | Range | None
    spatial_dims: Literal[2, 3] = 2


class Leaves(DataSet, targets="data.Leaves"):
    size: Count
    count: Count
    channels: Literal["auto", 1, 3]
    value_range: Literal["auto"] | Range
    test_path: Place | None
    key: Key


class Model(Choice, targets="priors.networks.Linear"):
    latent_dim: Count
    latent_std: Positive


class AnyModel(Model):
    model_config = ConfigDict(extra="allow")


class MLP(Model, targets="priors.networks.MLP"):
    hidden: Widths


class Conv(Model, targets="priors.networks.Conv"):
    channels: Widths


class Pyramid(Model, targets="priors.pyramid.Pyramid"):
    channels: Widths | None


class Denoising(Choice, targets="priors.denoising.network.Denoiser"):
    widths: Widths
    blocks: Count


class Plain(
    Choice,
    targets="operators.Identity app.studies.inversion.run "
    "app.studies.source_localisation.run app.studies.ill_posedness.run",
):
    pass


class Tomography(Choice, targets="operators.Tomography"):
    angles: Count | Annotated[list[float], Field(min_length=1)] | str
    detectors: Count | None
    centre: float | Literal["auto"] | None = None


class FanBeam(Tomography, targets="operators.FanBeam"):
    source_origin: Positive | None
    source_detector: Positive | None
    pitch: Positive | None
    pixel_size: Positive


class Transmission(Tomography, targets="operators.Transmission"):
    pixel_size: Positive


class FourierMagnitude(Choice, targets="operators.FourierMagnitude"):
    oversampling: Annotated[float, Field(ge=1)]
    coded: bool
    seed: Whole


class Blur(Choice, targets="app.factories.blur"):
    sigma: Positive | list[Positive] | Literal["auto"] | None
    kernel: File | None
    boundary: Literal["zero", "periodic", "reflect"]
    key: Key = None
    normalise: bool | None = None
    background: Literal["auto"] | float = "auto"
    recentre: Literal["auto"] | bool = "auto"
    voxel_size: Positive | list[Positive] | None = None
    kernel_voxel_size: Positive | list[Positive] | None = None


class Subsampling(Choice, targets="app.factories.subsampling"):
    keep: Annotated[float, Field(gt=0, le=1)]
    mask: Place | None
    key: Key = None
    seed: Whole


class MRI(Subsampling, targets="app.factories.mri"):
    centred: bool
    # The command line quotes what may be a path, so a number of coils arrives as text.
    coils: File | Literal["auto"] | Annotated[Count, Field(strict=False)] | None = None
    coils_key: Key = None
    noise_samples: File | None = None
    noise_key: Key = None


def has_coils(operator: Choice) -> bool:
    """Whether this is MRI with coils, whose k-space gives the image's size and the operator."""
    return isinstance(operator, MRI) and operator.coils is not None


class Downsampling(Choice, targets="operators.Downsampling"):
    factor: Count | list[Count]


class Sensing(Choice, targets="operators.Sensing"):
    measurements: Count
    seed: Whole


class Matrix(Choice, targets="app.factories.matrix"):
    path: File
    key: Key
    order: Order = None


class WhiteNoise(Choice, targets="app.factories.white_noise"):
    std: Positive | Literal["auto"]
    simulated_std: Positive = 0.1


class LaplaceNoise(Choice, targets="noise.LaplaceNoise"):
    std: Positive


class PoissonNoise(Choice, targets="noise.PoissonNoise"):
    peak: Positive
    background: Positive


class Camera(Choice, targets="app.instruments.camera.camera_noise"):
    gain: Positive | Literal["auto"] | None
    read_std: Annotated[float, Field(ge=0)] | Literal["auto"] | None
    correlation: float | list[float] | list[list[float]] | Literal["auto"] | None
    offset: float | None
    ceiling: float | None
    repeats: Place | None
    key: Key
    simulated_gain: Positive
    simulated_read_std: Annotated[float, Field(ge=0)]


class DiagonalNoise(Choice, targets="app.factories.diagonal_noise"):
    std: Positive | list[Positive] | None
    per: Literal["observation", "value"] | None = None
    path: File | None
    key: Key


class CorrelatedNoise(Choice, targets="app.factories.correlated_noise"):
    std: Positive | None
    length: Positive
    path: File | None
    key: Key
    order: Order = None


class Sampler(Choice, targets="samplers.PCN samplers.TemperedPCN"):
    chains: Annotated[int, Field(gt=0, multiple_of=4)]
    max_draws: Annotated[int, Field(ge=4)]
    step_size: Positive | None
    anneal: bool
    tolerance: Positive = 0.1
    # An experiment may set it for the default sampler.
    cooling: Count = Field(8, exclude=True)


class Langevin(Sampler, targets="samplers.Langevin samplers.ULA samplers.MALA samplers.HMC"):
    cooling: Count = 8


class SBC(Choice, targets="app.studies.sbc.run"):
    assumed_noise: Positive


class Stability(Choice, targets="app.studies.stability.run"):
    sizes: Annotated[list[Positive], Field(min_length=1)]


class LatentDimension(Choice, targets="app.studies.latent_dimension.run"):
    dimensions: Widths


class Samplers(Choice, targets="app.studies.samplers.run"):
    evaluations: Count


class CompressedSensing(Choice, targets="app.studies.compressed_sensing.run"):
    counts: Widths


class Challenge(Choice, targets="app.studies.htc2022.run"):
    span: Annotated[float, Field(gt=0, lt=360)] | None
    starts: Annotated[list[float], Field(min_length=1)]


class Truncation(Section):
    cutoff: Rule


class Weighted(Section):
    weight: Rule


class Tikhonov(Weighted):
    penalty: Literal["identity", "gradient"] | None


class DPIR(Section):
    weight: Literal["validation"] | Positive = "validation"
    max_steps: Count | None = None


class UNet(Section):
    max_steps: Count | None = None
    stages: Annotated[int, Field(gt=0, le=32)] | None = None


class External(Section):
    path: Place
    key: Key = None
    std_key: Key = None
    lower_key: Key = None
    upper_key: Key = None
    batch_axis: End = None
    scale: Positive = 1.0


class Iterated(Section):
    iterations: Literal["validation"] | Count = "validation"


class Filtered(Section):
    filter: Literal["validation", "ramp", "shepp-logan", "cosine", "hamming", "hann"]


class Moments(Section):
    path: File | None
    order: Order


class Baseline(Section):
    tsvd: Truncation
    tikhonov: Tikhonov
    tv: Weighted
    dpir: DPIR = DPIR()
    richardson_lucy: Iterated = Iterated()
    fbp: Filtered
    gaussian: Moments
    unet: UNet = UNet()
    external: Annotated[dict[str, External], BeforeValidator(external_sections)] = {}


class Prior(Section):
    covariance: Literal["local", "global"] | None


class Uncertain(Section):
    start: float | dict[str, Any] | None = None
    spread: float | dict[str, Any] | None = None
    simulated: float | dict[str, Any] | None = None


class Observations(Section):
    shards: Count = 1
    shard: Whole = 0


class Simulated(Observations):
    count: Count
    step: Count = 1
    split: Literal["test", "validation"]


class Measured(Observations):
    path: Place
    key: Key
    truth_path: Place | None
    truth_key: Key
    batch_axis: End
    shape: Annotated[list[Count], Field(min_length=1, max_length=4)] | None = None
    count: Count | None
    flat: str | Positive | None = None
    dark: str | float | None = None
    rows: Annotated[list[Whole], Field(min_length=1)] | None = None
    angle_step: Count = 1
    radians: bool = False
    default_level: None

    def file_of(self, setting: str) -> tuple[str, str | None]:
        """The path and the key of a `setting` that names a file, or a key in the measurement's."""
        value = getattr(self, setting)
        return (value, None) if Path(value).expanduser().exists() else (self.path, value)


class Trainer(Section):
    accelerator: Literal["auto", "cpu", "gpu", "cuda"]
    devices: Count
    precision: Literal["auto", "32-true", "bf16-mixed"]
    max_epochs: Count | None
    max_steps: Count | None
    batch_size: Count
    learning_rate: Positive
    shift: Whole
    flips: bool = False
    rotations: bool = False
    residual_steps: Count
    keep_examples: bool
    seed: Whole


class Logger(Section):
    mode: Literal["auto", "online", "offline", "disabled"]
    project: str = ""
    entity: str | None = None
    dir: str = ""
    upload_prior: bool = True


class Config(Section):
    seed: Whole
    dry_run: bool = False
    checkpoint: File | None
    trust: list[str] = []
    algebra: Literal["auto", "dense", "factored", "iterative"] = "auto"
    cache: str
    objective: str | None
    calibration_examples: Annotated[int, Field(ge=0, le=1000)]
    baselines: list[
        Literal[
            "minimum_norm",
            "tsvd",
            "tikhonov",
            "tv",
            "fbp",
            "gaussian",
            "autoencoder",
            "dpir",
            "richardson_lucy",
            "unet",
        ]
    ]
    baseline: Baseline
    study: Choice
    dataset: Choice
    named_dataset: Choice | None = Field(None, exclude=True)
    model: Model | Denoising
    prior: Prior
    operator: Choice
    noise: Choice
    observations: Simulated | Measured
    simulation: Choice | None = None
    uncertain: Uncertain = Uncertain()
    model_error: Annotated[float, Field(ge=0, lt=1)] | Literal["auto"] = "auto"
    export: list[Literal["tiff", "nifti", "mrc", "fits", "dicom", "mat", "pdf"]]
    sampler: Choice
    trainer: Trainer
    logger: Logger

    @property
    def volumes(self) -> bool:
        return getattr(self.dataset, "spatial_dims", 2) == 3
