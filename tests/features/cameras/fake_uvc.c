/* Preloaded, this answers V4L2's ioctls as a webcam does, so that the real OpenCV can be run against it.
 *
 * /dev/zero is a camera with MJPEG and YUYV, and /dev/null one with YUYV alone. Each grants only 320x240,
 * at up to 15 frames a second, and forgets its rate whenever its format is set. The MJPEG one sends the
 * file $FAKE_UVC_JPEG, padded, and is unplugged while the path $FAKE_UVC_PLUG is missing.
 * /dev/full finds no bandwidth on USB, and /dev/random gives depth.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/videodev2.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <time.h>
#include <unistd.h>

enum { WIDTH = 320, HEIGHT = 240, BYTES = WIDTH * HEIGHT * 2, BUFFERS = 8, FDS = 1024, ZERO = 5, FULL = 7, RANDOM = 8 };

static struct camera {
    unsigned has_mjpeg, format, fps, sent, mapping, queue[BUFFERS], queued, taken;
    unsigned char *memory[BUFFERS];
} cameras[FDS];

static int fail(int code) { return errno = code, -1; }

static unsigned draw(struct camera *it, unsigned char *into) {
    if (it->format == V4L2_PIX_FMT_YUYV) {
        for (int i = 0; i < BYTES; i++) into[i] = i % 2 ? 128 : 100 + it->sent % 2 * 20;
        return BYTES;
    }
    FILE *file = fopen(getenv("FAKE_UVC_JPEG"), "rb");
    unsigned size = fread(into, 1, BYTES - 1024, file) - 2;
    fclose(file);
    memset(into + size, 0, 512);
    memcpy(into + size, "\xff\xfe\x00\x06....\xff\xd9", 10); /* a comment, for the sensor's noise */
    memcpy(into + size + 4, &it->sent, 1);
    return size + 512;
}

static int answer(int fd, unsigned request, void *argument) {
    struct camera *it = &cameras[fd];
    struct v4l2_pix_format *pixels = &((struct v4l2_format *)argument)->fmt.pix;
    struct v4l2_captureparm *timing = &((struct v4l2_streamparm *)argument)->parm.capture;
    struct v4l2_buffer *buffer = argument;
    struct v4l2_fmtdesc *offered = argument;
    struct timespec now;
    struct stat device;
    switch (request) {
    case VIDIOC_QUERYCAP:
        fstat(fd, &device);
        *it = (struct camera){minor(device.st_rdev) == ZERO, V4L2_PIX_FMT_YUYV, 5};
        *(struct v4l2_capability *)argument =
            (struct v4l2_capability){.card = "Webcam", .capabilities = V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_STREAMING};
        return 0;
    case VIDIOC_S_FMT:
        it->format = it->has_mjpeg && pixels->pixelformat == V4L2_PIX_FMT_MJPEG ? V4L2_PIX_FMT_MJPEG : V4L2_PIX_FMT_YUYV;
        it->fps = 5;
        /* fall through */
    case VIDIOC_G_FMT:
        *pixels = (struct v4l2_pix_format){WIDTH, HEIGHT, it->format, V4L2_FIELD_NONE, WIDTH * 2, BYTES};
        return 0;
    case VIDIOC_S_PARM:
        it->fps = timing->timeperframe.denominator / timing->timeperframe.numerator;
        if (it->fps > 15) it->fps = 15;
        /* fall through */
    case VIDIOC_G_PARM:
        timing->timeperframe = (struct v4l2_fract){1, it->fps};
        return 0;
    case VIDIOC_REQBUFS:
    case VIDIOC_STREAMOFF:
        it->queued = it->taken = 0;
        return 0;
    case VIDIOC_STREAMON:
        fstat(fd, &device);
        return minor(device.st_rdev) == FULL ? fail(ENOSPC) : 0;
    case VIDIOC_ENUM_FMT:
        fstat(fd, &device);
        offered->pixelformat = minor(device.st_rdev) == RANDOM ? V4L2_PIX_FMT_Z16 : V4L2_PIX_FMT_YUYV;
        return offered->index ? fail(EINVAL) : 0;
    case VIDIOC_QUERYBUF:
        buffer->length = BYTES;
        buffer->m.offset = 0;
        it->mapping = buffer->index + 1;
        return 0;
    case VIDIOC_QBUF:
        it->queue[it->queued++ % BUFFERS] = buffer->index;
        return 0;
    case VIDIOC_DQBUF:
        if (it->has_mjpeg && access(getenv("FAKE_UVC_PLUG"), F_OK)) return fail(ENODEV);
        usleep(1000000 / it->fps);
        clock_gettime(CLOCK_MONOTONIC, &now);
        buffer->timestamp = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
        buffer->index = it->queue[it->taken++ % BUFFERS];
        buffer->length = BYTES;
        buffer->bytesused = draw(it, it->memory[buffer->index]);
        it->sent++;
        return 0;
    }
    return fail(EINVAL);
}

int ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (_IOC_TYPE(request) == 'V' && fd >= 0 && fd < FDS) return answer(fd, request, argument);
    return ((int (*)(int, unsigned long, void *))dlsym(RTLD_NEXT, "ioctl"))(fd, request, argument);
}

void *mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset) {
    void *(*real)(void *, size_t, int, int, int, off_t) = dlsym(RTLD_NEXT, "mmap");
    if (fd < 0 || fd >= FDS || !cameras[fd].mapping) return real(at, size, protection, flags, fd, offset);
    unsigned index = cameras[fd].mapping - 1;
    cameras[fd].mapping = 0;
    return cameras[fd].memory[index] = real(at, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

void *mmap64(void *at, size_t size, int protection, int flags, int fd, off64_t offset) {
    return mmap(at, size, protection, flags, fd, offset);
}
