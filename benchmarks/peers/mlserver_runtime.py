"""MLServer, with one BYTES tensor each way. Its batching only slows these models."""

import numpy as np
from graphs import Graphs
from mlserver import MLModel
from mlserver.types import InferenceResponse, ResponseOutput


class Runtime(MLModel):
    async def load(self):
        self._graphs = Graphs()
        return True

    async def predict(self, payload):
        content = payload.inputs[0].data[0]
        if self.name == "predict":
            row = self._graphs.predict([content])
        else:
            row = self._graphs.intervene(np.frombuffer(content, np.float32)[None])
        output = ResponseOutput(name="out", shape=[1], datatype="BYTES", data=[row.tobytes()])
        return InferenceResponse(model_name=self.name, outputs=[output])
