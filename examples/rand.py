"""Doctor visits in the RAND health insurance experiment: 20,190 rows and 512 candidates."""

import modelavg
from statsmodels.datasets import randhie

data = randhie.load_pandas().data
fit = modelavg.fit("mdvis ~ .", data, method="kl")
print(fit.summary())
print("\nPredicted visits:")
print(fit.predict(data.iloc[::5000]))
