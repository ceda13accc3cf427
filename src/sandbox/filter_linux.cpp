#include <seccomp.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <memory>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "sandbox/filter.hpp"

namespace procpool::sandbox {
namespace {

using Code = std::vector<sock_filter>;

// Of those that this architecture has. It is a mistake to name one that none has.
Result<std::vector<int>> numbers_of(const Rule& rule) {
    std::vector<int> numbers;
    for (const std::string_view call : split(rule.calls, ' ')) {
        const int number = ::seccomp_syscall_resolve_name(std::string(call).c_str());
        if (number == __NR_SCMP_ERROR) return Problem{"libseccomp does not know " + quote(call)};
        if (number >= 0) numbers.push_back(number);
    }
    return numbers;
}

// Gives the verdict if every field of seccomp_data passes its test, and otherwise goes on.
struct Field {
    std::size_t offset;
    std::uint32_t value;
    std::uint32_t mask = ~0U;
    std::uint32_t up_to = 0;  // As in Test.
};

void decide(Code& code, std::uint32_t verdict, const std::vector<Field>& fields) {
    Code block{BPF_STMT(BPF_RET | BPF_K, verdict)};
    for (auto field = fields.rbegin(); field != fields.rend(); ++field) {
        const auto to_end = [&] { return static_cast<unsigned char>(block.size()); };
        if (field->up_to == 0) {
            block.insert(block.begin(), BPF_JUMP(BPF_JMP | BPF_JEQ, field->value, 0, to_end()));
        } else {
            block.insert(block.begin(), BPF_JUMP(BPF_JMP | BPF_JGT, field->up_to, to_end(), 0));
            block.insert(block.begin(), BPF_JUMP(BPF_JMP | BPF_JGE, field->value, 0, to_end()));
        }
        if (field->mask != ~0U)
            block.insert(block.begin(), BPF_STMT(BPF_ALU | BPF_AND, field->mask));
        block.insert(block.begin(),
                     BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<std::uint32_t>(field->offset)));
    }
    code.insert(code.end(), block.begin(), block.end());
}

// libseccomp cannot say "refuse it unless", nor "from here to there", so those come ahead of its
// program.
bool comes_ahead(const Rule& rule) {
    return rule.verdict == Rule::allow ||
           std::ranges::any_of(rule.when, [](const Test& test) { return test.up_to != 0; });
}

void add_ahead(Code& code, int number, const Rule& rule) {
    std::vector<Field> fields{{offsetof(seccomp_data, nr), static_cast<std::uint32_t>(number)}};
    for (const Test& test : rule.when) {
        const std::size_t offset = offsetof(seccomp_data, args) + test.argument * sizeof(__u64) +
                                   (test.high_half ? sizeof(__u32) : 0);
        fields.push_back({offset, test.value, test.mask, test.up_to});
    }
    decide(code, rule.verdict == Rule::allow ? SECCOMP_RET_ALLOW : SCMP_ACT_ERRNO(rule.verdict),
           fields);
}

Code first_checks() {
    Code code{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, arch)),
              BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ::seccomp_arch_native(), 1, 0),
              BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)};
    decide(code, SECCOMP_RET_ERRNO | ENOSYS,
           {{offsetof(seccomp_data, nr), last_known_call + 1, ~0U, ~0U}});
    return code;
}

int refuse(scmp_filter_ctx context, int number, const Rule& rule) {
    std::vector<scmp_arg_cmp> tests;
    tests.reserve(rule.when.size());
    for (const Test& test : rule.when) {
        tests.push_back({test.argument, SCMP_CMP_MASKED_EQ, test.mask, test.value});
    }
    return ::seccomp_rule_add_array(context, SCMP_ACT_ERRNO(rule.verdict), number,
                                    static_cast<unsigned>(tests.size()), tests.data());
}

// libseccomp gives its program only to a file.
Result<kernel::Filter> join(const Code& ahead, scmp_filter_ctx context) {
    const Fd file(::memfd_create("filter", MFD_CLOEXEC));
    const std::string_view bytes(reinterpret_cast<const char*>(ahead.data()),
                                 ahead.size() * sizeof(sock_filter));
    if (!file || !write_all(file.get(), bytes)) return system_problem("cannot make a filter");
    if (const int error = ::seccomp_export_bpf(context, file.get())) {
        return system_problem("cannot make a filter", -error);
    }
    kernel::Filter filter;
    const ssize_t size = ::pread(file.get(), &filter.instructions, sizeof filter.instructions, 0);
    if (size != ::lseek(file.get(), 0, SEEK_END)) return Problem{"the filter is too long"};
    filter.length = static_cast<std::size_t>(size) / sizeof(sock_filter);
    return filter;
}

}  // namespace

Result<kernel::Filter> compile(const std::vector<Rule>& rules) {
    // Others have more calls that do the same, such as socketcall and chown32.
    if (const auto arch = ::seccomp_arch_native();
        arch != SCMP_ARCH_X86_64 && arch != SCMP_ARCH_AARCH64) {
        return Problem{"it works only on x86-64 and arm64"};
    }
    const std::unique_ptr<void, decltype(&::seccomp_release)> context(
        ::seccomp_init(SCMP_ACT_ALLOW), ::seccomp_release);
    if (!context) return Problem{"libseccomp cannot make a filter"};
    Code ahead = first_checks();
    for (const Rule& rule : rules) {
        const auto numbers = numbers_of(rule);
        if (!numbers) return numbers.problem();
        for (const int number : *numbers) {
            if (comes_ahead(rule)) {
                add_ahead(ahead, number, rule);
            } else if (const int error = refuse(context.get(), number, rule)) {
                return system_problem("libseccomp cannot refuse " + quote(rule.calls), -error);
            }
        }
    }
    return join(ahead, context.get());
}

}  // namespace procpool::sandbox
