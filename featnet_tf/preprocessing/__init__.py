"""Raw values to tensors: the one encoding that training, prediction and the export share."""
