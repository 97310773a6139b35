// TensorFlow Lite Micro behind the interface of resources/runtime/micro/harness.c. Only the second step is the model's run.
// The harness's arena has the input. Afterwards it has the bytes of TFLM's own arena that were used, and then the output.
#include <cstring>

#include "tensorflow/lite/micro/micro_interpreter.h"
#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"

extern "C" const unsigned char model_file[];
alignas(16) static uint8_t memory[256 << 10];
static tflite::MicroInterpreter *interpreter;
static int status;

extern "C" int peer_step(void *arena, int step) {
    if (step) return status |= interpreter->Invoke();
    static tflite::MicroMutableOpResolver<7> operators;
    operators.AddConv2D(tflite::Register_CONV_2D_INT8());
    operators.AddDepthwiseConv2D(tflite::Register_DEPTHWISE_CONV_2D_INT8());
    operators.AddFullyConnected(tflite::Register_FULLY_CONNECTED_INT8());
    operators.AddAveragePool2D(tflite::Register_AVERAGE_POOL_2D_INT8());
    operators.AddAdd(tflite::Register_ADD_INT8());
    operators.AddSoftmax(tflite::Register_SOFTMAX_INT8());
    operators.AddReshape();
    static tflite::MicroInterpreter made(tflite::GetModel(model_file), operators, memory, sizeof memory);
    if ((status = (interpreter = &made)->AllocateTensors())) return status;
    memcpy(made.input(0)->data.raw, arena, made.input(0)->bytes);
    return 0;
}

extern "C" int peer_run(void *arena) {
    *(uint32_t *)arena = interpreter->arena_used_bytes();
    memcpy((char *)arena + 4, interpreter->output(0)->data.raw, interpreter->output(0)->bytes);
    return status;
}

extern "C" int __aeabi_atexit(void *, void (*)(void *), void *) { return 0; }  // it never exits
void *__dso_handle;
