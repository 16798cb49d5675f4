/* The whole of an image: a server of /init and /run. Words that begin with @ in a request say what
   it is to do. Otherwise it returns both requests, and what it sees of its container. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#define MB (1 << 20)
#define END "XXX_THE_END_OF_A_WHISK_ACTIVATION_XXX\n"

static char *init, *body;
static int client, calls;

static int asks(const char *word) { return strstr(body, word) != NULL; }

static void read_request(char *head) {
    int size = 0;
    while (!strstr(head, "\r\n\r\n") && read(client, head + size, 1) == 1) size++;
    char *length = strcasestr(head, "content-length:");
    int wanted = length ? atoi(length + 15) : 0, got = 1;
    body = calloc(wanted + 1, 1);
    for (size = 0; size < wanted && got > 0; size += got) got = read(client, body + size, wanted - size);
}

static void reply(int status, const char *text) {
    dprintf(client, "HTTP/1.1 %d X\r\nContent-Length: %zu\r\n\r\n%s", status, strlen(text), text);
}

static void work(void) {
    char *memory = memset(malloc(40 * MB), 1, 40 * MB);
    int file = open("/written", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    if (write(file, memory, 2 * MB) < 0 || fsync(file) || close(file)) exit(9);
    for (clock_t began = clock(); clock() - began < 0.3 * CLOCKS_PER_SEC;) {}
    free(memory);
}

static int reaches(const char *text) {
    char host[16] = "";
    sscanf(text, "@reach %15[0-9.]", host);
    struct sockaddr_in other = {AF_INET, htons(8080), {inet_addr(host)}};
    struct timeval patience = {1, 0};
    int probe = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(probe, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    int reached = !connect(probe, (void *)&other, sizeof other);
    close(probe);
    return reached;
}

static void run(void) {
    char *text, host[64];
    printf("call %d\n", ++calls);
    fprintf(stderr, "warning %d", calls);
    if (asks("@crash")) exit(255);
    if (asks("@hang")) pause();
    while (asks("@grow")) memset(malloc(MB), 1, MB);
    if (asks("@work")) work();
    for (int line = 0; asks("@flood") && line < 30000; line++) printf("%099d\n", line);
    gethostname(host, sizeof host);
    if (asks("@error")) reply(200, "{\"error\": {\"code\": 3}, \"other\": 1}");
    else if (asks("@status")) reply(502, "{\"error\": \"it broke\"}");
    else if (asks("@scalar")) reply(200, "7");
    else if (asks("@drop")) return;
    else if (asks("@large") && asprintf(&text, "[%*d]", 3 * MB, 1)) reply(200, text);
    else if (asprintf(&text,
                 "{\"init\": %s, \"run\": %s, \"host\": \"%s\", \"api\": \"%s\", \"reached\": %d}",
                 init, body, host, getenv("__OW_API_HOST"),
                 asks("@reach") && reaches(strstr(body, "@reach"))))
        reply(200, text);
    if (!strstr(init, "@unmarked")) fputs(END, stdout), fputs(END, stderr);
}

int main(int count, char **words) {
    setbuf(stdout, NULL);
    if (count > 1 && !strcmp(words[1], "deaf")) sleep(600);
    if (count > 1) return puts("no such option"), 4;
    struct sockaddr_in own = {AF_INET, htons(8080)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&own, sizeof own) || listen(listener, 8)) return 1;
    for (; (client = accept(listener, NULL, NULL)) >= 0; close(client)) {
        char head[4096] = "";
        read_request(head);
        if (!strncmp(head, "POST /run ", 10)) run();
        else if (init || asks("@refuse")) puts("bad code"), reply(502, "{\"error\": \"no main\"}");
        else if (!strncmp(head, "POST /init ", 11)) init = body, reply(200, "OK");
    }
}
