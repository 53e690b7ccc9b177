"""A prediction service for a saved model. Start it from this folder:

    MODEL=prices.frs gunicorn service:app --preload -w 2 -k uvicorn_worker.UvicornWorker

With --preload the model is read once, and the forked workers share its memory.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import forestrs as fr
import pandas as pd
from fastapi import Body, FastAPI, HTTPException

# Requests with more records than this are refused.
MAX_ROWS = 100_000
Record = dict[str, float | str | None]

model = fr.load(os.environ["MODEL"])
app = FastAPI()


@contextmanager
def reporting_bad_input() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise HTTPException(422, str(error)) from None


# predict_one takes microseconds, so this handler can run on the event loop without a thread.
@app.post("/predict")
async def predict(record: Record) -> Any:
    with reporting_bad_input():
        return model.predict_one(record)


@app.post("/predict_many")
def predict_many(records: Annotated[list[Record], Body(max_length=MAX_ROWS)]) -> list[Any]:
    with reporting_bad_input():
        return model.predict(pd.DataFrame(records)).tolist()
