# Included by the top Makefile.am.
EXTRA_DIST += tests/peers

# Compares with transformers and llama.cpp on real models, which it downloads. PYTHON must have
# torch, transformers 5, trl, peft and sentencepiece. TEXT is any English text; INSTRUCTIONS is JSONL
# of messages, or Self-Instruct's tasks. LLAMA is the folder of llama.cpp's programs, unless they are
# on the PATH. This puts them in PREFIX/bin:
#   micromamba create -p PREFIX --override-channels -c conda-forge 'llama.cpp=9222=cpu*'
TEXT = examples/corpus.txt

# TEMPLATES names chat templates, or folders that have some.
.PHONY: check-templates
check-templates: all
	PYTHONDONTWRITEBYTECODE=1 $(PYTHON) $(srcdir)/tests/peers/templates_check.py ./apt-train $(TEMPLATES)

# Multiple choice beside lm-evaluation-harness, which PYTHON must have. It downloads nothing.
.PHONY: check-harness
check-harness: all
	PYTHONDONTWRITEBYTECODE=1 $(PYTHON) $(srcdir)/tests/peers/harness_check.py ./apt-train

.PHONY: check-peers
check-peers: all
	@test -n "$(INSTRUCTIONS)" || { echo "Give INSTRUCTIONS=FILE.jsonl;" \
	"apt-train-finetune(7) names one." >&2; exit 2; }
	@test -x "$(LLAMA)/llama-server" || { test -z "$(LLAMA)" && command -v llama-server >/dev/null; } || \
	{ echo "Give LLAMA=FOLDER, with llama-server in it; see tests/peers/local.mk." >&2; exit 2; }
	PYTHONDONTWRITEBYTECODE=1 $(PYTHON) $(srcdir)/tests/peers/hub_check.py ./apt-train
	PYTHONDONTWRITEBYTECODE=1 $(PYTHON) $(srcdir)/tests/peers/tokenizers_check.py ./apt-train \
	--text "$(TEXT)"
	PYTHONDONTWRITEBYTECODE=1 $(PYTHON) $(srcdir)/tests/bench/learn.py ./apt-train "$(TEXT)"
	PYTHONDONTWRITEBYTECODE=1 $(PYTHON) $(srcdir)/tests/peers/models_check.py ./apt-train \
	--text "$(TEXT)" --instructions "$(INSTRUCTIONS)"
	PYTHONDONTWRITEBYTECODE=1 $(PYTHON) $(srcdir)/tests/peers/families_check.py ./apt-train
	PYTHONDONTWRITEBYTECODE=1 $(PYTHON) $(srcdir)/tests/peers/dpo_check.py ./apt-train
	PYTHONDONTWRITEBYTECODE=1 $(PYTHON) $(srcdir)/tests/peers/lora_check.py ./apt-train \
	--text "$(TEXT)" --instructions "$(INSTRUCTIONS)"
	PYTHONDONTWRITEBYTECODE=1 $(PYTHON) $(srcdir)/tests/peers/gguf_check.py ./apt-train \
	--text "$(TEXT)" --instructions "$(INSTRUCTIONS)" --llama "$(LLAMA)"
