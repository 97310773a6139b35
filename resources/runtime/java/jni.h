/* The part of the Java Native Interface that a library uses, by each function's fixed place in the interface's table. */
#include <stdint.h>

typedef void *const *const *java_env, *const *const *java_vm;
typedef void *java_object, *java_id;
typedef union { java_object object; int64_t widest; } java_value;
typedef struct { const char *name, *descriptor; void *function; } java_method;

enum { JNI_VERSION = 0x10006, JNI_FAILED = -1, WRITE_BACK = 0, DISCARD = 2 };

/* JNI(place, result, parameters' types...) is the function. Each one takes the environment, `env`, first. */
#define JNI(place, result, ...) ((result (*)(java_env, __VA_ARGS__))(*env)[place])

#define get_env(vm, env) ((int32_t (*)(java_vm, java_env *, int32_t))(*vm)[6])(vm, env, JNI_VERSION)
#define find_class(...) JNI(6, java_object, const char *)(env, __VA_ARGS__)
#define throw_new(...) JNI(14, int32_t, java_object, const char *)(env, __VA_ARGS__)
#define clear_exception() ((void (*)(java_env))(*env)[17])(env)
#define delete_reference(...) JNI(23, void, java_object)(env, __VA_ARGS__)
#define allocate_object(...) JNI(27, java_object, java_object)(env, __VA_ARGS__)
#define new_object(...) JNI(30, java_object, java_object, java_id, const java_value *)(env, __VA_ARGS__)
#define class_of(...) JNI(31, java_object, java_object)(env, __VA_ARGS__)
#define find_method(...) JNI(33, java_id, java_object, const char *, const char *)(env, __VA_ARGS__)
#define find_field(...) JNI(94, java_id, java_object, const char *, const char *)(env, __VA_ARGS__)
#define get_int_field(...) JNI(100, int32_t, java_object, java_id)(env, __VA_ARGS__)
#define get_long_field(...) JNI(101, int64_t, java_object, java_id)(env, __VA_ARGS__)
#define set_object_field(...) JNI(104, void, java_object, java_id, java_object)(env, __VA_ARGS__)
#define set_int_field(...) JNI(109, void, java_object, java_id, int32_t)(env, __VA_ARGS__)
#define set_long_field(...) JNI(110, void, java_object, java_id, int64_t)(env, __VA_ARGS__)
#define set_float_field(...) JNI(111, void, java_object, java_id, float)(env, __VA_ARGS__)
#define new_ascii_string(...) JNI(167, java_object, const char *)(env, __VA_ARGS__)
#define array_length(...) JNI(171, int32_t, java_object)(env, __VA_ARGS__)
#define new_object_array(...) JNI(172, java_object, int32_t, java_object, java_object)(env, __VA_ARGS__)
#define get_array_object(...) JNI(173, java_object, java_object, int32_t)(env, __VA_ARGS__)
#define set_array_object(...) JNI(174, void, java_object, int32_t, java_object)(env, __VA_ARGS__)
#define register_natives(...) JNI(215, int32_t, java_object, const java_method *, int32_t)(env, __VA_ARGS__)
#define buffer_address(...) JNI(230, void *, java_object)(env, __VA_ARGS__)
#define buffer_capacity(...) JNI(231, int64_t, java_object)(env, __VA_ARGS__)

/* For arrays of numbers there is a run of functions, one for each type. */
enum { JAVA_BYTE = 1, JAVA_INT = 4, JAVA_FLOAT = 6 };
#define new_array(type, length) JNI(175 + (type), java_object, int32_t)(env, length)
#define get_elements(type, array) JNI(183 + (type), void *, java_object, uint8_t *)(env, array, 0)
#define release_elements(type, ...) JNI(191 + (type), void, java_object, void *, int32_t)(env, __VA_ARGS__)
