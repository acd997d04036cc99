# Included by the top Makefile.am.
if CAN_TEST
check_PROGRAMS += apt-train-faulty
apt_train_faulty_SOURCES = $(apt_train_SOURCES) tests/faults/calls.c tests/faults/calls.h \
	tests/faults/inject.c $(amx_emulator)
apt_train_faulty_LDFLAGS = -Wl,--wrap=write,--wrap=fsync,--wrap=rename,--wrap=mkdir \
	-Wl,--wrap=unlink,--wrap=rmdir,--wrap=statvfs,--wrap=training_run,--wrap=optimizer_update \
	-Wl,--wrap=executor_run,--wrap=safetensors_write,--wrap=output_open_folder,--wrap=manifest_read \
	-Wl,--wrap=gguf_prepare,--wrap=comm_set_step,--wrap=job_start,--wrap=file_hold \
	-Wl,--wrap=cpu_has_amx
if ONEDNN
apt_train_faulty_SOURCES += tests/faults/onednn_bf16.c
apt_train_faulty_LDFLAGS += -Wl,--wrap=dnnl_get_effective_cpu_isa
endif
endif
