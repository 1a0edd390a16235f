import numpy as np

class Picker:
    def export(self) -> tuple[int, int, np.ndarray, np.ndarray, np.ndarray]: ...
