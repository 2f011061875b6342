"""The ranges of numeric settings. msgspec checks them, and a message is made of `description` and `examples`."""

import sys
from typing import Annotated

from msgspec import Meta

Count = Annotated[int, Meta(gt=0, description="a number above 0", examples=[1])]
Index = Annotated[int, Meta(ge=0, lt=2**32, description="at least 0 and below 2**32", examples=[0])]
Seconds = Annotated[float, Meta(gt=0, le=sys.float_info.max, description="a number above 0", examples=[60])]
LearningRate = Annotated[float, Meta(gt=0, le=sys.float_info.max, description="a number above 0", examples=[0.001])]
Share = Annotated[float, Meta(ge=0, lt=1, description="a share, at least 0 and below 1", examples=[0.6])]
Tolerance = Annotated[float, Meta(gt=0, lt=1, description="a share, above 0 and below 1", examples=[0.05])]
BatchSize = Annotated[int, Meta(gt=0, le=2**24, description="above 0, up to the limit of 16,777,216", examples=[1])]
Threads = Annotated[int, Meta(gt=0, le=1024, description="above 0, up to the limit of 1,024", examples=[1])]
Length = Annotated[int, Meta(gt=1, le=2**24, description="above 1, up to the limit of 16,777,216", examples=[128])]
Streams = Annotated[int, Meta(gt=0, le=256, description="above 0, up to the limit of 256", examples=[2])]
Milliseconds = Annotated[float, Meta(gt=0, le=3.6e6, description="above 0, up to the limit of an hour", examples=[100])]
Price = Annotated[float, Meta(gt=0, le=1e12, description="a number above 0", examples=[0.35])]
Gigabytes = Annotated[float, Meta(ge=0, le=1e9, description="a number of 0 or more", examples=[10])]
