"""mosec, with raw bytes in and out."""

import numpy as np
from graphs import Graphs
from mosec import Runtime, Server, Worker


class Raw(Worker):
    def __init__(self):
        super().__init__()
        self.graphs = Graphs()

    def deserialize(self, data):
        return data

    def serialize(self, data):
        return data.tobytes()


class Predict(Raw):
    def forward(self, data):
        return self.graphs.predict([data])


class PredictBatched(Raw):
    def forward(self, data):
        return list(self.graphs.predict(data))


class Intervene(Raw):
    def forward(self, data):
        return self.graphs.intervene(np.frombuffer(data, np.float32)[None])


class InterveneBatched(Raw):
    def forward(self, data):
        rows = np.frombuffer(b"".join(data), np.float32).reshape(len(data), -1)
        return list(self.graphs.intervene(rows))


if __name__ == "__main__":
    server = Server()
    server.register_runtime(
        {
            "/predict": [Runtime(Predict)],
            "/intervene": [Runtime(Intervene)],
            # A wait of 0 would mean 10 ms.
            "/predict_batched": [Runtime(PredictBatched, max_batch_size=8, max_wait_time=1)],
            "/intervene_batched": [Runtime(InterveneBatched, max_batch_size=16, max_wait_time=1)],
        }
    )
    server.run()
