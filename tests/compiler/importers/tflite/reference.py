"""Serves tflite-micro's results over a pipe, as the interpreter can abort its process."""

import sys
from multiprocessing.connection import Connection

from tflite_micro.python.tflite_micro.runtime import Interpreter, InterpreterConfig

connection = Connection(int(sys.argv[1]))
while request := connection.recv():
    model, inputs, wanted, arena_bytes = request
    interpreter = Interpreter.from_bytes(
        model, arena_size=arena_bytes, intrepreter_config=InterpreterConfig.kPreserveAllTensors
    )
    for position, values in enumerate(inputs):
        interpreter.set_input(values, position)
    interpreter.invoke()
    connection.send([interpreter.GetTensor(index, 0)["tensor_data"] for index in wanted])
