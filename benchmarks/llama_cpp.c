/* The few calls into llama.cpp that the benchmark needs. Its own programs leave out some logits. */
#include <stdio.h>
#include <string.h>

#include "llama.h"

static void show_errors(enum ggml_log_level level, const char *text, void *unused) {
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

static void start(void) {
    llama_log_set(show_errors, NULL);
    ggml_backend_load_all();
}

int uses_avx2(void) {
    start();
    return strstr(llama_print_system_info(), "AVX2 = 1") != NULL;
}

struct llama_context *open_model(const char *path, int tokens, int threads, int blas) {
    start();
    ggml_backend_reg_t library = ggml_backend_reg_by_name("BLAS");
    if (library && !blas) ggml_backend_unload(library);

    struct llama_model_params on_the_processor = llama_model_default_params();
    on_the_processor.n_gpu_layers = 0;
    struct llama_model *model = llama_model_load_from_file(path, on_the_processor);
    struct llama_context_params settings = llama_context_default_params();
    settings.n_ctx = settings.n_batch = tokens;
    settings.n_threads = settings.n_threads_batch = threads;
    settings.op_offload = false;
    settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
    return model ? llama_init_from_model(model, settings) : NULL;
}

/* [count][vocabulary], or null after a failure. */
float *all_logits(struct llama_context *context, const int32_t *tokens, int count) {
    struct llama_batch batch = llama_batch_init(count, 0, 1);
    batch.n_tokens = count;
    for (int n = 0; n < count; n++) {
        batch.token[n] = tokens[n];
        batch.pos[n] = n;
        batch.n_seq_id[n] = 1;
        batch.seq_id[n][0] = 0;
        batch.logits[n] = true;
    }
    llama_memory_clear(llama_get_memory(context), false);
    const int failed = llama_decode(context, batch);
    llama_batch_free(batch);
    return failed ? NULL : llama_get_logits(context);
}
